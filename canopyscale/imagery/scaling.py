"""How stored numbers become reflectance, and telling when they plainly do not."""

import math
from typing import Any, NamedTuple

import numpy as np

from canopyscale.core.errors import CanopyscaleError

_BRIGHTEST_MEDIAN, _DARKEST_PEAK = 1.5, 0.002
_ENOUGH_VALUES = 32
_USUAL_FILLS = (32767, 65535)


class Scaling(NamedTuple):
    """Reflectance is `stored * scale + offset`, wherever `stored` is not `nodata`."""

    nodata: float = math.nan
    scale: float = 1.0
    offset: float = 0.0

    @classmethod
    def stated(cls, *values: float | None) -> "Scaling":
        """The nodata, scale and offset that a file states, with None for those that it does not."""
        return cls(
            *(
                own if given is None else float(given)
                for own, given in zip(cls(), values, strict=True)
            )
        )

    def replaced_by(self, authority: Any) -> "Scaling":
        """With the `nodata`, `scale` and `offset` of a product or recipe, where it has them."""
        given = {field: getattr(authority, field) for field in self._fields}
        return self._replace(**{key: value for key, value in given.items() if value is not None})

    def apply(self, stored: np.ndarray) -> np.ndarray:
        scaled = stored * np.float32(self.scale) + np.float32(self.offset)
        return np.where(stored == self.nodata, np.nan, scaled)

    def refuse_unscaled(self, sample: np.ndarray, name: str, least: int = _ENOUGH_VALUES) -> None:
        """Raise if a sample with more than `least` values is mostly far above 1."""
        values = self._positive(sample) + self.offset
        if values.size > least and (typical := np.median(values)) > _BRIGHTEST_MEDIAN:
            raise CanopyscaleError(
                f"{name} looks unscaled: its reflectance is typically {typical:.4g}, not between 0 "
                "and 1. Set `scale` (0.0001 for reflectance x 10,000; 0.0000275 with offset = "
                "-0.2 for Collection 2 Level-2 numbers)."
            )

    def judge(self, sample: np.ndarray, name: str) -> bool:
        """Raise if a bright band's sample is no reflectance. False if it is too empty to tell."""
        values = self._positive(sample)
        if values.size <= min(_ENOUGH_VALUES, sample.size // 4):
            return False
        self.refuse_unscaled(sample, name, least=0)
        if values.max() < _DARKEST_PEAK:
            raise CanopyscaleError(
                f"{name} looks scaled twice: with scale = {self.scale:g} its reflectance spans "
                f"only {values.max():.2g}. Set `scale` so that it is between 0 and 1 (scale = 1 "
                "for values that already are)."
            )
        return True

    def _positive(self, stored: np.ndarray) -> np.ndarray:
        """The scaled values above zero, without what could be an undeclared fill."""
        numbers = stored.astype(float)
        is_fill = (numbers == self.nodata) | np.isin(numbers, _USUAL_FILLS)
        return numbers[~is_fill & (numbers > 0) & (numbers < 1e9)] * self.scale
