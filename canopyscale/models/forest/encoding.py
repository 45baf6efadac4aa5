"""Feature values as int32 codes that keep every distinction in the training data.

A value's code is the bit pattern of the nearest float32, read so that codes sort as values do.
Float32 merges close or large values, such as coordinates. So a *fine cut* is kept between any two
training values that it merges, and a code grows by the number of fine cuts below its value.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from canopyscale.core.jit import kernel

# No threshold is below this, so a row that is given it always goes left.
LOWEST_CODE = np.iinfo(np.int32).min
# Between this and infinity there are codes for 2**23 fine cuts.
_LARGEST = 1e38
_BLOCK_VALUES = 1 << 15


@dataclass(frozen=True)
class Encoding:
    """The sorted fine cuts of feature `f` are `cuts[starts[f] : starts[f + 1]]`."""

    cuts: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray) -> "Encoding":
        """The encoding for a (rows, features) training table."""
        cuts = [_fine_cuts(column) for column in features.T]
        return cls(np.concatenate(cuts), np.cumsum([0, *map(len, cuts)], dtype=np.int64))

    @property
    def features(self) -> int:
        return len(self.starts) - 1

    def encode(self, features: np.ndarray) -> np.ndarray:
        """Row-major codes of a table in any memory order."""
        codes = np.empty((len(features), self.features), np.int32)
        step = _BLOCK_VALUES // self.features + 1
        for start in range(0, len(features), step):
            block = np.array(features[start : start + step], np.float64, order="C")
            _encode(block, self.cuts, self.starts, codes[start : start + step])
        return codes


def _fine_cuts(column: np.ndarray) -> np.ndarray:
    if column.dtype == np.float32 and np.abs(column).max() < _LARGEST:
        return np.empty(0)
    ordered = np.sort(column.astype(np.float64))
    rounded = ordered.clip(-_LARGEST, _LARGEST).astype(np.float32)
    merged = np.flatnonzero((rounded[:-1] == rounded[1:]) & (ordered[:-1] != ordered[1:]))
    low, high = ordered[merged], ordered[merged + 1]
    return np.clip(low / 2 + high / 2, low, np.nextafter(high, low))


@kernel(_nrt=False)
def code_of(value: float) -> Any:
    """The code of a value that has no fine cut below it."""
    bits = np.float32(min(max(value, -_LARGEST), _LARGEST)).view(np.int32)
    return bits if bits >= 0 else -(bits & 0x7FFFFFFF)


@kernel(_nrt=False)
def code_between(low: int, high: int) -> int:
    """The threshold halfway between the values of two codes: at least `low`, and below `high`."""
    halfway = 0.0
    for code in (low, high):
        halfway += np.sign(code) * 0.5 * np.int32(abs(code)).view(np.float32)
    return min(max(code_of(halfway), low), high - 1)


@kernel(_nrt=False)
def _encode(values: np.ndarray, cuts: np.ndarray, starts: np.ndarray, codes: np.ndarray) -> None:
    rows, features = values.shape
    for row in range(rows):
        for feature in range(features):
            codes[row, feature] = code_of(values[row, feature])
    for feature in range(features):
        first, count = starts[feature], starts[feature + 1] - starts[feature]
        for row in range(rows if count else 0):
            value, found, span = values[row, feature], first, count
            while span > 1:  # a binary search without a branch on the data
                found += (span >> 1) * (cuts[found + (span >> 1)] < value)
                span -= span >> 1
            codes[row, feature] += found - first + (cuts[found] < value)
