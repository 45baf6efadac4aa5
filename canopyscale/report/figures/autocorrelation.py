"""The spatial pattern of the experiment's residuals, and of the features."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.frame import Frame
from canopyscale.report.figures.experiment import first_imagery
from canopyscale.report.figures.marks import distance_scale, span, zero_line
from canopyscale.report.figures.sheet import (
    COLOURS,
    MARKERS,
    MUTED,
    Sheet,
    Style,
    below_legend,
    plain,
    styled,
)
from canopyscale.report.results import Output, Results, rows_with
from canopyscale.report.wording import distance, scenario_name

_FEATURES = ["red", "nir", "swir1", "swir2", "sun_zenith", "view_zenith"]
_MOST_PANELS = 9
_WIDTH, _TALLEST, _CAPTION = 660, 200, 34  # pixels of a strip, and of the room for its name


@styled
def residual_correlogram_figure(output: Output, groups: list[str] | None = None) -> Sheet:
    """Moran's I of the residuals by distance, for each split and imagery.

    `groups` are by default three whose patterns are the weakest, middling and the strongest.
    """
    table = first_imagery(_correlograms(Results.open(output), "residual"))
    groups = _groups(table, groups)
    table = table[table["group"].isin(groups)]
    names, splits = table["imagery"].unique().tolist(), table["split"].unique()
    has_both = table["coordinates"].nunique() > 1
    sheet = Sheet.of(len(groups) * len(splits), 2.5, in_groups_of=len(groups))
    lines: dict[str, Line2D] = {}
    for split in splits:
        for group in groups:
            rows = rows_with(table, split=split, group=group)
            axes, metres = _correlogram_panel(
                sheet, f"{group}: {split}", table, len(names) + has_both
            )
            for (name, coordinates), lags in rows.groupby(["imagery", "coordinates"], sort=False):
                place, is_dashed = names.index(name), coordinates and has_both
                style: Style = {"ls": "--"} if is_dashed else {"marker": MARKERS[place], "ms": 2.8}
                (line,) = axes.plot(
                    lags["distance"] / metres, lags["moran_i"], color=COLOURS[place], lw=1, **style
                )
                lines.setdefault(name, line)
    dashes = {"lon/lat": Line2D([], [], color=MUTED, ls="--", lw=1)} if has_both else {}
    sheet.name_marks(lines | dashes)
    return sheet


@styled
def feature_correlogram_figure(output: Output, group: str | None = None) -> Sheet:
    """Moran's I of the bands' and angles' medians, and of the differences between products.

    `group` is by default the largest.
    """
    table = _correlograms(Results.open(output), "feature")
    (group,) = _groups(table, [table["group"].iloc[0] if group is None else group])
    table = rows_with(table, group=group)
    table = table.assign(feature=table["feature"].str.removesuffix("_p50"))
    features = [name for name in _FEATURES if name in set(table["feature"])]
    panels = list(table.groupby("imagery", sort=False))[:_MOST_PANELS]
    sheet, lines = Sheet.of(len(panels), 2.6), {}
    for imagery, rows in panels:
        axes, metres = _correlogram_panel(sheet, f"{imagery} ({group})", table, len(features))
        for feature, lags in rows.groupby("feature", sort=False):
            place = features.index(feature)
            style: Style = {"color": COLOURS[place], "marker": MARKERS[place], "ms": 2.8, "lw": 1}
            (lines[feature],) = axes.plot(lags["distance"] / metres, lags["moran_i"], **style)
    sheet.name_marks({name: lines[name] for name in features})
    return sheet


@styled
def residual_map_figure(
    output: Output, groups: list[str] | None = None, imagery: str | None = None
) -> Sheet:
    """Observed and predicted values, residuals, their spread and hot spots along some groups.

    It shows the spatial split without coordinates, if that was run. `groups` are by default as in
    `residual_correlogram_figure`, or all samples if they have none. `imagery` is by default the
    first.
    """
    results = Results.open(output)
    correlograms = _correlograms(results, "residual")
    if groups or results.experiment["grouping"] == "groups":
        groups = _groups(first_imagery(correlograms), groups)
    else:
        groups = ["all"]
    target = results.target(results.experiment["target"])
    scenario = {
        "imagery": results.imagery(imagery or correlograms["imagery"].iloc[0]),
        "split": correlograms["split"].max(),
        "coordinates": bool(correlograms["coordinates"].min()),
    }
    places = results.table("experiment/samples").set_index("row")
    if groups == ["all"]:
        places = places.assign(group="all")
    places = places[places["group"].isin(groups)].dropna(axis="columns")
    cells = results.table("experiment/cells", **scenario).set_index("row")
    spots = results.table("diagnostics/residual_hot_spots", **scenario).set_index("row")
    places = places.join([cells[["predicted", "residual", "spread"]], spots[["gi_star"]]])
    nearest, captions = _strips(places, groups)

    values = Normalize(*span(places["observed"], margin=0, trim=0.5))
    largest = span(places["residual"].abs(), 0, margin=0, trim=1)[1]
    spreads = Normalize(0, span(places["spread"], 0, margin=0, trim=1)[1])
    name = f"{scenario['imagery']}, {scenario_name(scenario['split'], scenario['coordinates'])}"
    panels = {
        "observed": ("Observed", "viridis", values, target.label),
        "predicted": (f"Predicted: {name}", "viridis", values, target.label),
        "residual": ("Residual", "RdBu", Normalize(-largest, largest), target.with_unit("error")),
        "gi_star": ("Hot spots of the residuals", "RdBu", Normalize(-4, 4), "Getis-Ord Gi*"),
        "spread": (
            "Spread across runs",
            "cividis_r",
            spreads,
            target.with_unit("standard deviation"),
        ),
    }
    panels = {key: panel for key, panel in panels.items() if places[key].notna().any()}
    sheet = Sheet(len(panels), across=2, height=round(1.05 + 4 * len(nearest) / _WIDTH, 1))
    for column, (title, colours, norm, label) in panels.items():
        axes, scale = sheet.map_panel(title), ScalarMappable(norm, colours)
        palette = scale.to_rgba(places[column].to_numpy(float), bytes=True)
        palette[places[column].isna()] = 200, 200, 200, 255
        axes.imshow(np.vstack([palette, np.full((1, 4), 255, np.uint8)])[nearest])
        axes.set_anchor("NW")
        for x, y, caption in captions:
            axes.text(x, y, caption, color=MUTED, size=7.5)
        sheet.colour_bar(scale, label)
    return sheet


def _correlograms(results: Results, of: str) -> pd.DataFrame:
    results.require_experiment()
    table = results.table(f"diagnostics/{of}_correlograms").dropna(subset="moran_i")
    if table.empty:
        raise CanopyscaleError(f"The samples are too few, or have no positions, for {of} patterns.")
    return table


def _groups(correlograms: pd.DataFrame, wanted: list[str] | None) -> list[str]:
    known = correlograms["group"].unique().tolist()
    for group in set(wanted or ()).difference(known):
        raise CanopyscaleError(f"No group {group!r} has a correlogram. {suggest(group, known)}")
    if wanted:
        return list(wanted)
    # With few runs, the spatial split may never have held some groups out.
    splits = correlograms.groupby("group")["split"].transform("nunique")
    nearest = correlograms[splits == splits.max()].sort_values("lag", kind="stable")
    first_lag = nearest[nearest["lag"] == nearest.groupby("group")["lag"].transform("min")]
    ranked = first_lag.groupby("group")["moran_i"].mean().sort_values(kind="stable").index
    return list(dict.fromkeys(ranked[[0, len(ranked) // 2, -1]]))


def _correlogram_panel(
    sheet: Sheet, title: str, table: pd.DataFrame, entries: int
) -> tuple[Axes, float]:
    """A panel that holds all of `table`, and the metres in a unit of its x axis."""
    metres, unit = distance_scale(table["distance"].max())
    axes = sheet.panel(title, f"Distance ({unit})", "Moran's I", below_legend(entries))
    axes.set(
        xlim=(0, 1.03 * table["distance"].max() / metres),
        ylim=span(table["moran_i"], 0, margin=0.08),
    )
    zero_line(axes)
    return axes, metres


def _strips(
    places: pd.DataFrame, groups: list[str]
) -> tuple[np.ndarray, list[tuple[int, int, str]]]:
    """An image of the groups, in which a pixel holds the position of its sample or -1.

    Long groups lie below each other, and compact ones side by side. Also returns their captions.
    """
    members = [np.flatnonzero(places["group"] == group) for group in groups]
    turned = [_lengthwise(places.iloc[rows]) for rows in members]
    is_long = all(xy[:, 0].max() > 2.5 * xy[:, 1].max() for xy in turned)
    width = _WIDTH if is_long else _WIDTH // len(groups) - 12
    tallest = _TALLEST * 3 // (len(groups) if is_long else 2)
    image = np.full((len(groups) * (tallest + _CAPTION + 1), _WIDTH), -1)
    captions, top, left, bottom = [], 0, 0, 0
    for group, rows, xy in zip(groups, members, turned, strict=True):
        strip = _nearest_sample(xy, width, tallest)
        caption = f"{plain(group, width // 9 - 12)}, {distance(xy[:, 0].max())} long"
        captions.append((left, top + _CAPTION - 8, caption))
        end = top + _CAPTION + len(strip)
        image[top + _CAPTION : end, left : left + width] = np.append(rows, -1)[strip]
        top, left, bottom = (end, 0, end) if is_long else (0, left + width + 12, max(bottom, end))
    return image[:bottom], captions


def _lengthwise(places: pd.DataFrame) -> np.ndarray:
    """Metres from a corner, along and across the group. A compact group keeps north up."""
    positions = Frame.of(places).locate_samples(places)
    centred = positions - positions.mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred)
    if variances[-1] > 4 * variances[-2]:
        xy = centred @ directions[:, :-3:-1]
    else:
        xy = _east_and_north(centred, positions.mean(axis=0)) * (1, -1)
    return xy - xy.min(axis=0)


def _east_and_north(offsets: np.ndarray, centre: np.ndarray) -> np.ndarray:
    if len(centre) == 2:
        return offsets
    east = np.cross((0, 0, 1), centre)
    axes = np.column_stack([east, np.cross(centre, east)])
    return offsets @ (axes / np.linalg.norm(axes, axis=0))


def _nearest_sample(xy: np.ndarray, width: int, tallest: int) -> np.ndarray:
    """For each pixel, the sample whose cell it lies in, or `len(xy)`."""
    tree = KDTree(distinct := np.unique(xy, axis=0))
    gap = np.median(tree.query(distinct[:: 1 + len(xy) // 2000], k=2)[0][:, 1])
    gap = gap if np.isfinite(gap) else 1.0
    pixel = ((xy.max(axis=0) + gap) / (width, tallest)).max()
    rows, columns = np.mgrid[: int(np.ceil((xy[:, 1].max() + gap) / pixel)), :width]
    centres = (np.dstack([columns, rows]) + 0.5) * pixel - gap / 2
    nearest = KDTree(xy).query(centres)[1]
    # A square of this size holds a cell however its lattice is turned.
    is_near = np.abs(centres - xy[nearest]).max(axis=-1) <= max(0.71 * gap, 2 * pixel)
    return np.where(is_near, nearest, len(xy))
