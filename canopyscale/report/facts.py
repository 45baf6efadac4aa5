"""What a study tells its report, beyond the tables that its stages stored.

Paths are relative to the output folder, and input files go by their names alone.
"""

import datetime
from dataclasses import dataclass, field

from pydantic import TypeAdapter

Period = tuple[datetime.date, datetime.date]


@dataclass(frozen=True)
class Imagery:
    """One `[imagery.NAME]` table. `days` are those with a scene."""

    name: str
    product: str
    level: str
    scenes: int
    period: Period | None = None
    days: tuple[datetime.date, ...] = ()
    features: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()


@dataclass(frozen=True)
class Area:
    """The tiles, their cells' side in metres, and their bounds in degrees."""

    tiles: tuple[str, ...]
    cell_size: float
    bounds: tuple[float, float, float, float]


@dataclass(frozen=True)
class Reference:
    """The reference data and what became of it. `samples_paths` is by imagery."""

    kind: str
    files: tuple[str, ...]
    targets: tuple[str, ...]
    samples: int
    samples_paths: dict[str, str]
    dropped: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    period: Period | None = None


@dataclass(frozen=True)
class Map:
    """One candidate's map, with the path of each tile's COG."""

    target: str
    imagery: str
    model: str
    kriging: str
    selected: bool
    tiles: tuple[str, ...]

    @property
    def candidate(self) -> tuple[str, str, str]:
        return self.imagery, self.model, self.kriging


@dataclass(frozen=True)
class Facts:
    """A finished study.

    Attributes
    ----------
    units
        Of the targets whose unit is known.
    interval
        The level of the maps' prediction intervals.
    zones
        The rows that zones.csv would have for all zones together, one for each map.
    """

    title: str | None = None
    seed: int = 0
    imagery: tuple[Imagery, ...] = ()
    area: Area | None = None
    reference: Reference | None = None
    maps: tuple[Map, ...] = ()
    units: dict[str, str] = field(default_factory=dict)
    interval: float | None = None
    zones: tuple[dict[str, bool | float | str | None], ...] = ()
    has_experiment: bool = False

    def to_json(self) -> bytes:
        return TypeAdapter(Facts).dump_json(self, indent=1)

    @staticmethod
    def from_json(stored: bytes) -> "Facts":
        return TypeAdapter(Facts).validate_json(stored)
