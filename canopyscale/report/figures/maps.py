"""Maps, read from the overviews of their COGs, and where the samples are."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.frame import Frame
from canopyscale.core.grid import LON_LAT, cell_size, transform_points
from canopyscale.mapping.overview import read_overview
from canopyscale.report.facts import Map
from canopyscale.report.figures.marks import span
from canopyscale.report.figures.rulers import FAINT
from canopyscale.report.figures.sheet import (
    AROUND_MAP,
    INK,
    MUTED,
    ORANGE,
    Sheet,
    Style,
    styled,
)
from canopyscale.report.results import Output, Results, Target
from canopyscale.report.wording import candidate_name, counted, level, percent

_SIZE, _SMALL_SIZE = 700, 400
_MOST_DOTS = 20_000
_MOST_MAPS = 15
_TRIM = 0.5  # percent of the cells at each end, so that a few cannot flatten the colours
_APPLICABLE = {"not applicable": ORANGE, "applicable": "#bcd7e8"}


@dataclass(frozen=True)
class _Canvas:
    """Map panels that all show one grid."""

    sheet: Sheet
    grid: GeoBox

    @classmethod
    def of(cls, grid: GeoBox, count: int, across: int) -> "_Canvas":
        return cls(_sheet_for(count, across, grid.height / grid.width), grid)

    def panel(self, title: str, values: np.ndarray, **colours: Any) -> Axes:
        axes = self.sheet.map_panel(title)
        left, bottom, right, top = self.grid.boundingbox
        axes.imshow(
            values, extent=(left, right, bottom, top), interpolation_stage="data", **colours
        )
        axes.set(xlim=(left, right), ylim=(bottom, top), anchor="NW")
        if self.grid.crs and self.grid.crs.projected:
            _scale_bar(self.sheet, axes, self.grid.width * cell_size(self.grid))
        return axes

    def quantity(self, title: str, values: np.ndarray, scale: ScalarMappable, label: str) -> None:
        self.panel(title, values, cmap=scale.cmap, norm=scale.norm)
        self.sheet.colour_bar(scale, label)


@styled
def map_figure(output: Output, target: str | None = None) -> Sheet:
    """The selected map, the samples, the width of the intervals and the area of applicability."""
    subject = Results.open(output).target(target)
    facts, selected = subject.results.facts, _maps(subject)[0]
    predicted, grid = _read(subject, selected, 1)
    lower, upper, applicable = (
        _read(subject, selected, band)[0] for band in ("lower", "upper", "applicable")
    )
    has_intervals, has_applicability = (np.isfinite(each).any() for each in (upper, applicable))
    count = sum([True, bool(facts.reference), has_intervals, has_applicability])
    canvas, scale = _Canvas.of(grid, count, across=2), _target_scale(subject, predicted)
    title = "Prediction" if np.isfinite(predicted).any() else "No cell could be mapped"
    canvas.quantity(title, predicted, scale, subject.label)
    if facts.reference:
        samples = subject.table("samples")
        mapped = np.where(np.isfinite(predicted), 0, np.nan)
        axes = canvas.panel(counted(len(samples), "sample"), mapped, cmap=ListedColormap([FAINT]))
        samples = _few(samples)
        x, y = transform_points(samples["lon"], samples["lat"], LON_LAT, grid.crs)
        _dots(axes, x, y, samples["observed"], scale)
        canvas.sheet.colour_bar(scale, f"observed {subject.label}")
    if has_intervals:
        title = f"Width of the {level(facts.interval or 0)} interval"
        width = upper - lower
        canvas.quantity(
            title, width, _scale("cividis_r", width), subject.with_unit("upper minus lower limit")
        )
    if has_applicability:
        title = f"Applicable on about {percent(float(np.nanmean(applicable)))} of the map"
        colours = ListedColormap(list(_APPLICABLE.values()))
        canvas.panel(title, applicable, cmap=colours, vmin=0, vmax=1)
        canvas.sheet.key([Patch(color=c, label=name) for name, c in _APPLICABLE.items()][::-1])
    return canvas.sheet


@styled
def candidate_maps_figure(output: Output, target: str | None = None) -> Sheet:
    """The maps that `[map] candidates` asked for, on one colour scale."""
    subject = Results.open(output).target(target)
    selected, *others = _maps(subject)
    maps = [each for each in others if each.candidate != selected.candidate][: _MOST_MAPS - 1]
    kinds = list(dict.fromkeys(each.model for each in [*others, selected]))
    maps = sorted(
        [selected, *maps], key=lambda each: (kinds.index(each.model), each.kriging != "none")
    )
    pictures = [_read(subject, each, 1, _SMALL_SIZE) for each in maps]
    canvas = _Canvas.of(pictures[0][1], len(maps), across=3)
    scale = _target_scale(subject, pictures[0][0])
    for each, (values, _) in zip(maps, pictures, strict=True):
        title = candidate_name(each.model, each.kriging)
        title = f"{each.imagery}: {title}" if len(subject.results.facts.imagery) > 1 else title
        canvas.quantity(title, values, scale, subject.label + ", selected" * each.selected)
    return canvas.sheet


@styled
def samples_figure(output: Output, target: str | None = None) -> Sheet:
    """The samples' positions, coloured by their observed values. It needs no imagery."""
    subject = Results.open(output).target(target)
    samples = subject.table("samples").dropna(axis="columns")
    shown = _few(samples)
    if Frame.of(samples).epsg is None:
        x, y = shown["lon"] * math.cos(math.radians(shown["lat"].mean())), shown["lat"]
        metres = 111_320
    else:
        x, y, metres = shown["x"], shown["y"], 1
    room = 0.04 * max(np.ptp(x), np.ptp(y)) or 100 / metres
    (left, right), (bottom, top) = ((each.min() - room, each.max() + room) for each in (x, y))
    sheet = _sheet_for(1, 2, (top - bottom) / (right - left))
    axes, scale = (
        sheet.map_panel(counted(len(samples), "sample")),
        _scale("viridis", shown["observed"]),
    )
    _dots(axes, x, y, shown["observed"], scale)
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", anchor="NW")
    _scale_bar(sheet, axes, (right - left) * metres)
    sheet.colour_bar(scale, f"observed {subject.label}")
    return sheet


def _maps(subject: Target) -> list[Map]:
    if not subject.maps:
        raise CanopyscaleError("The study has no imagery, and so no map. Try `samples_figure`.")
    return subject.maps


def _read(
    subject: Target, of: Map, band: int | str, size: int = _SIZE
) -> tuple[np.ndarray, GeoBox]:
    return read_overview([*map(subject.results.output.url, of.tiles)], band, size)


def _sheet_for(count: int, across: int, aspect: float) -> Sheet:
    inner = (Sheet.WIDTHS[across] - AROUND_MAP.left - AROUND_MAP.right) * min(max(aspect, 0.2), 1.1)
    return Sheet(count, across, round(inner + AROUND_MAP.bottom + AROUND_MAP.top, 1))


def _scale(colours: str, values: Any) -> ScalarMappable:
    return ScalarMappable(Normalize(*span(values, margin=0, trim=_TRIM)), colours)


def _target_scale(subject: Target, predicted: np.ndarray) -> ScalarMappable:
    """It spans the samples, if there are any: a model can run wild where it extrapolates."""
    has_samples = subject.results.facts.reference is not None
    return _scale("viridis", subject.table("samples")["observed"] if has_samples else predicted)


def _few(samples: pd.DataFrame) -> pd.DataFrame:
    return samples.sample(_MOST_DOTS, random_state=0) if len(samples) > _MOST_DOTS else samples


def _dots(axes: Axes, x: Any, y: Any, values: pd.Series, scale: ScalarMappable) -> None:
    if len(values) <= 300:
        style: Style = {"s": 30, "edgecolors": INK, "linewidths": 0.4, "clip_on": False}
    else:
        style = {"s": min(max(16_000 / len(values), 2), 10), "linewidths": 0, "marker": "s"}
    axes.scatter(x, y, c=scale.to_rgba(values.to_numpy()), **style)


def _scale_bar(sheet: Sheet, axes: Axes, metres_across: float) -> None:
    """At the right of the colour bar: a round distance of up to 0.55 inches."""
    axes.apply_aspect()
    inches_per_metre = axes.get_position().width * sheet.get_figwidth() / metres_across
    most = 0.55 / inches_per_metre
    decade = 10 ** math.floor(math.log10(most))
    metres = max(step * decade for step in (1, 2, 5) if step * decade <= most)
    right = sheet.panel_size[0] - 0.2
    sheet.rule(right - metres * inches_per_metre, right, 0.5)
    label = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
    sheet.write(right, 0.32, label, ha="right", color=MUTED)
