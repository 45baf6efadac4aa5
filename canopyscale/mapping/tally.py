"""One zone's sums over one map, gathered block by block."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from canopyscale.core.frame import Frame
from canopyscale.mapping.layers import PREDICTION
from canopyscale.validation.zonal_error import ErrorModel

# The cells whose pairs stand for all pairs of a zone when its errors' correlation is averaged.
_SAMPLE_SIZE = 128


@dataclass(frozen=True)
class Errors:
    """What zonal intervals need of a predictor."""

    model: ErrorModel
    frame: Frame | None
    floor: float


@dataclass(frozen=True)
class Cells:
    """The predicted cells of one block that a zone reaches; `lots` order them at random."""

    bands: dict[str, np.ndarray]
    shares: np.ndarray
    lots: np.ndarray
    x: np.ndarray
    y: np.ndarray
    crs: str
    hectares_each: float


@dataclass
class Tally:
    errors: Errors | None
    count: float = 0.0
    hectares: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    applicable: float = 0.0
    least: float = np.inf
    greatest: float = -np.inf
    sample: list[np.ndarray] = field(default_factory=list)  # rows of (lot, scale, *position)

    def add(self, cells: Cells) -> None:
        values = cells.bands[PREDICTION].astype(float)
        hectares = cells.shares * cells.hectares_each
        self.count += cells.shares.sum()
        self.hectares += hectares.sum()
        self.total += (hectares * values).sum()
        self.squares += (hectares * values * values).sum()
        self.applicable += (hectares * cells.bands.get("applicable", np.nan)).sum()
        self.least, self.greatest = min(self.least, values.min()), max(self.greatest, values.max())
        if self.errors and self.errors.frame:
            # Exponential lots over weights draw cells in proportion to their weights.
            lots = cells.lots / cells.shares
            drawn = _lowest(lots)
            positions = self.errors.frame.locate(cells.x[drawn], cells.y[drawn], cells.crs)
            scales = cells.bands["upper"][drawn] - values[drawn]
            rows = np.vstack([*self.sample, np.column_stack([lots[drawn], scales, positions])])
            self.sample = [rows[_lowest(rows[:, 0])]]

    def figures(self) -> dict[str, Any]:
        """The zone's columns of zones.csv; just the area when none of it is mapped."""
        if not self.hectares:
            return {"covered_ha": 0.0}
        mean = self.total / self.hectares
        figures = {
            "covered_ha": self.hectares,
            "mean": mean,
            "std": np.sqrt(max(self.squares / self.hectares - mean * mean, 0.0)),
            "min": self.least,
            "max": self.greatest,
            "total": self.total,
            "applicable": self.applicable / self.hectares,
        }
        if self.errors and self.sample:
            (rows,) = self.sample
            margin = self.errors.model.margin(rows[:, 2:], rows[:, 1], self.count)
            limits = {"lower": max(mean - margin, self.errors.floor), "upper": mean + margin}
            for side, limit in limits.items():
                figures |= {f"mean_{side}": limit, f"total_{side}": limit * self.hectares}
        return figures


def _lowest(lots: np.ndarray) -> np.ndarray | slice:
    if len(lots) <= _SAMPLE_SIZE:
        return slice(None)
    return np.argpartition(lots, _SAMPLE_SIZE)[:_SAMPLE_SIZE]
