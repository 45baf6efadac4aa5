"""Reading a tree list into fixed columns and units."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.tables import find_column, labels, numbers, usual_column
from canopyscale.core.tables.columns import (
    cell_error,
    missing_column,
    source_of,
    split_unit,
    usual_columns,
)
from canopyscale.core.tables.values import date_readings
from canopyscale.reference.inventory.names import DATE_NAMES, ENCLOSING_NAMES, USUAL_NAMES
from canopyscale.reference.inventory.settings import InventorySettings
from canopyscale.reference.inventory.status import marked_trees


class _Quantity(NamedTuple):
    unit: str
    factors: dict[str, float]  # from the units that a column's name may state
    lowest_median: float
    highest: float


_TO_CM = {"mm": 0.1, "m": 100, "in": 2.54}
_QUANTITIES = {
    "diameter": _Quantity("cm", _TO_CM, 1, 1200),
    "circumference": _Quantity("cm", _TO_CM, 3, 3800),
    "height": _Quantity("m", {"cm": 0.01, "dm": 0.1, "ft": 0.3048}, 0, 130),
    "plot_area": _Quantity("m2", {"ha": 10_000, "ac": 4046.8564224}, 5, 10**7),
    "tree_volume": _Quantity("m3", {"dm3": 0.001, "ft3": 0.3048**3}, 0, 2000),
}
_DAYS_BETWEEN_CAMPAIGNS = 120
_MOST_SUBPLOTS = 5


def read_trees(table: pd.DataFrame, settings: InventorySettings) -> tuple[pd.DataFrame, list[str]]:
    """The trees, and the table's columns that their measurements came from.

    The columns are plot (numbered from 0), area (m²), diameter (cm), height (m), volume (m³),
    dominant and alive. Empty planting spots and dead trees stay, so that an empty plot counts.
    """
    columns = _measured_columns(table, settings)
    values = {name: _quantity(table, column, name) for name, column in columns.items()}
    trees = pd.DataFrame({"plot": _plot_numbers(table, settings)})
    size = "diameter" if "diameter" in values else "circumference"
    trees["diameter"] = values[size] / (1 if size == "diameter" else np.pi)
    trees["height"] = values.get("height", np.nan)
    trees["volume"] = values.get("tree_volume", np.nan)
    if "plot_area" in columns:
        trees["area"] = _areas(table, columns["plot_area"], values["plot_area"], trees["plot"])
    else:
        trees["area"] = settings.plot_area
        if trees["area"].iloc[0] < _QUANTITIES["plot_area"].lowest_median:
            raise CanopyscaleError(f"`plot_area` is {settings.plot_area}. Give it in m², not ha.")

    in_portuguese = split_unit(columns[size])[0] in ("dap", "cap", "diametro", "circunferencia")
    marks = marked_trees(table, trees, settings, in_portuguese)
    trees["alive"] = trees["diameter"].notna() & ~marks["dead"]
    trees["dominant"] = marks["dominant"]
    if not trees["alive"].any():
        raise CanopyscaleError(
            f"{source_of(table)} has no living tree with a value in {columns[size]!r}. Check "
            f"`{size}` and `dead`."
        )
    return trees, list(columns.values())


def _column(table: pd.DataFrame, settings: InventorySettings, setting: str) -> str | None:
    given = getattr(settings, setting)
    if given is None:
        return usual_column(table, USUAL_NAMES[setting], setting)
    return find_column(table, given) if given and isinstance(given, str) else None


def _required(table: pd.DataFrame, setting: str, remedy: str = "") -> CanopyscaleError:
    return missing_column(
        table,
        f"with a usual name for `{setting}`",
        f"Set `{setting}` to {remedy}one of: {', '.join(table.columns)}.",
    )


def _measured_columns(table: pd.DataFrame, settings: InventorySettings) -> dict[str, str]:
    names = ["height", "plot_area"]
    if settings.volume_equation is None and settings.form_factor is None:
        names.append("tree_volume")
    has_diameter = settings.circumference is None and _column(table, settings, "diameter")
    names.append("diameter" if has_diameter else "circumference")
    columns = {name: column for name in names if (column := _column(table, settings, name))}
    if names[-1] not in columns:
        raise _required(table, "diameter")
    if "plot_area" not in columns and not settings.plot_area:
        # A bare "area" may be the stand's, unless it is in square metres.
        areas = [column for column in table.columns if split_unit(column) == ("area", "m2")]
        if not areas:
            raise _required(table, "plot_area", "the area in m², or to ")
        columns["plot_area"] = areas[0]
    return columns


def _quantity(table: pd.DataFrame, column: str, name: str) -> pd.Series:
    """A column in our units. Crews write 0 for what they did not measure."""
    unit, factors, lowest_median, highest = _QUANTITIES[name]
    values = numbers(table, column) * factors.get(split_unit(column)[1], 1)
    values = values.mask(values == 0)
    wrong = (values < 0) | (values > highest)
    if values.notna().any() and values.median() < lowest_median:
        wrong |= values < lowest_median
    if wrong.any():
        problem = (
            f"is not a plausible {name.replace('_', ' ')} in {unit}. Correct it, or end the "
            f"column's name with its unit: {', '.join(f'({other})' for other in factors)}."
        )
        raise cell_error(table, wrong.idxmax(), column, problem)
    return values


def _areas(table: pd.DataFrame, column: str, areas: pd.Series, plot: pd.Series) -> pd.Series:
    """The area on which each tree was counted; small trees often have a subplot of their own."""
    sizes = areas.groupby(plot).transform("nunique")
    areas = areas.fillna(areas.groupby(plot).transform("first").where(sizes == 1))
    if areas.isna().any():
        raise cell_error(table, areas.isna().idxmax(), column, "gives no area. Fill it in.")
    if (too_many := sizes > _MOST_SUBPLOTS).any():
        problem = f"is one of {sizes[too_many].iloc[0]} areas in its plot. Give the plot one area."
        raise cell_error(table, too_many.idxmax(), column, problem)
    return areas


def _plot_numbers(table: pd.DataFrame, settings: InventorySettings) -> pd.Series:
    """One number for each measurement of each plot, in order of appearance."""
    column = _column(table, settings, "plot")
    if column is None:
        raise _required(table, "plot")
    names = filled_down(labels(table, column))
    # Spreadsheets show their errors as #REF! and the like.
    if (
        unnamed := names.fillna("").str.lower().str.fullmatch(r"|n/?a|nan|null|-|#.+[!?/].?")
    ).any():
        raise cell_error(table, unnamed.idxmax(), column, "names no plot. Fill it in.")
    enclosing = [other for other in usual_columns(table, ENCLOSING_NAMES) if other != column]
    plot = _numbered(names, *(_enclosing_labels(table, other, names) for other in enclosing))

    if stratum := _column(table, settings, "stratum"):
        strata = _enclosing_labels(table, stratum, names)
        nested = _numbered(plot, strata)
        # A stratum is a part of the forest to some, and a layer of the canopy to others.
        is_mixed = _numbered(strata, *(labels(table, other) for other in enclosing)).diff() < 0
        if settings.stratum is None and nested.max() > plot.max() and is_mixed.any():
            problem = (
                f'shares a plot with another stratum. Set stratum = "{stratum}" if plots are '
                'numbered within strata, or stratum = "" if they are not.'
            )
            raise cell_error(table, (nested != plot).idxmax(), stratum, problem)
        plot = nested

    for other in usual_columns(table, DATE_NAMES):
        if readings := date_readings(table, other):
            days = min(readings, key=lambda days: days.max() - days.min()).ffill().sort_values()
            is_return = days.groupby(plot).diff().dt.days > _DAYS_BETWEEN_CAMPAIGNS
            plot = _numbered(plot, is_return.groupby(plot).cumsum().reindex(plot.index))
    return plot


def _enclosing_labels(table: pd.DataFrame, column: str, plot_names: pd.Series) -> pd.Series:
    """Labels in which a blank cell takes the value of the adjoining rows of its plot."""
    names = filled_down(labels(table, column))
    runs = (_numbered(plot_names).diff() != 0).cumsum()
    return names.fillna(names.groupby(runs).transform("first"))


def filled_down(names: pd.Series) -> pd.Series:
    """Fill merged cells, and names that are written only on their first row."""
    is_sparse = names.isna().mean() >= 0.5 and not (names == names.shift()).any()
    return names.ffill() if is_sparse else names


def _numbered(*keys: pd.Series) -> pd.Series:
    return keys[0].groupby(list(keys), sort=False, dropna=False).ngroup()
