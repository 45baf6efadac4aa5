"""A fitted forest: its packed trees, their predictions and their stored form."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from canopyscale.core.errors import CanopyscaleError
from canopyscale.models.forest.descent import TILE_ROWS, add_predictions, make_tiles
from canopyscale.models.forest.encoding import Encoding
from canopyscale.models.forest.packing import NODE, feature_bits

_BLOCK_CODES = 50_000  # with a tree, they fit a second-level cache


@dataclass(frozen=True)
class ResponseScale:
    """Maps the response to -1..1, where float32 leaves lose nothing to a large offset."""

    low: float
    centre: float
    high: float

    @classmethod
    def of(cls, response: np.ndarray) -> "ResponseScale":
        return cls(*map(float, np.quantile(response, [0, 0.5, 1], method="lower")))

    @property
    def unit(self) -> float:
        """A power of two, so that scaling rounds nothing."""
        return 2.0 ** int(np.frexp(max(self.high - self.centre, self.centre - self.low))[1])

    def shrink(self, response: np.ndarray) -> np.ndarray:
        """The scaled response, rounded so that any sum of its values is exact in float64."""
        steps = 2.0 ** (53 - len(response).bit_length())
        return np.rint((response - self.centre) / self.unit * steps) / steps

    def restore(self, scaled: np.ndarray) -> np.ndarray:
        return np.clip(scaled * self.unit + self.centre, self.low, self.high)


@dataclass(frozen=True)
class Trees:
    """Trees end to end: tree `t` is `nodes[starts[t] : starts[t + 1]]`."""

    nodes: np.ndarray
    starts: np.ndarray
    encoding: Encoding
    scale: ResponseScale

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def leaf_counts(self) -> np.ndarray:
        return (np.diff(self.starts) + 1) // 2

    def predict(self, features: np.ndarray) -> np.ndarray:
        """The mean of the trees, for a table of finite values in any memory order."""
        sums, bits = np.zeros(len(features)), feature_bits(self.encoding.features)
        step = self._block_rows()
        for start in range(0, len(features), step):
            block = slice(start, start + step)
            codes = self.encoding.encode(features[block])
            tiles = make_tiles(codes, np.arange(len(codes)))
            add_predictions(self.nodes, self.starts, bits, tiles, sums[block])
        return self.scale.restore(sums / len(self))

    def _block_rows(self) -> int:
        """How many rows pass through all trees together. A large tree needs many to pay its way."""
        rows = max(_BLOCK_CODES // self.encoding.features, len(self.nodes) // len(self) // 8)
        return TILE_ROWS * max(1, round(rows / TILE_ROWS))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "nodes": self.nodes.view("<u8"),
            "tree_starts": self.starts,
            "fine_cuts": self.encoding.cuts,
            "fine_cut_starts": self.encoding.starts,
            "response_scale": np.array([self.scale.low, self.scale.centre, self.scale.high]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Trees":
        """Rebuild the trees, refusing arrays that would lead a kernel astray."""
        nodes = stored_array(arrays, "nodes", "<u8").view(NODE)
        starts = _stored_starts(arrays, "tree_starts", len(nodes), least_step=1)
        cuts = stored_array(arrays, "fine_cuts", "<f8")
        encoding = Encoding(cuts, _stored_starts(arrays, "fine_cut_starts", len(cuts), 0))
        scale = stored_array(arrays, "response_scale", "<f8", length=3)
        _require(np.all(np.diff(scale) >= 0), "response_scale")
        for tree in np.split(nodes, starts[1:-1]):
            _require(_is_sound(tree, encoding.features), "nodes")
        return cls(nodes, starts, encoding, ResponseScale(*scale.tolist()))


def stored_array(
    arrays: Mapping[str, np.ndarray], name: str, dtype: str, length: int | None = None
) -> np.ndarray:
    """A checked copy of one of a stored forest's one-dimensional arrays."""
    _require(name in arrays, name)
    array = np.array(arrays[name])
    _require(array.ndim == 1 and array.dtype.str.startswith(dtype), name)
    _require(length in (None, len(array)), name)
    _require(array.dtype.kind != "f" or np.isfinite(array).all(), name)
    return array


def _stored_starts(
    arrays: Mapping[str, np.ndarray], name: str, total: int, least_step: int
) -> np.ndarray:
    starts = stored_array(arrays, name, "<i8")
    _require(len(starts) > 1 and starts[0] == starts.min() == 0 and starts[-1] == total, name)
    _require(np.all(np.diff(starts) >= least_step), name)
    return starts


def _is_sound(tree: np.ndarray, features: int) -> bool:
    """Whether every path stays inside the tree and the table, and ends at a finite leaf."""
    child, feature = np.divmod(tree["link"].astype(np.int64), 1 << feature_bits(features))
    index = np.arange(len(tree))
    is_leaf = (feature == features) & (child == index) & np.isfinite(tree["value"].view("<f4"))
    is_split = (feature < features) & (child > index) & (child + 1 < len(tree))
    return bool(np.all(is_leaf | is_split))


def _require(condition: object, name: str) -> None:
    if not condition:
        raise CanopyscaleError(
            f"The stored forest is damaged: its array {name!r} is missing or invalid. "
            "Restore the file, or fit the model again."
        )
