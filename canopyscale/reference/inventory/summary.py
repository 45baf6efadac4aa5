"""Stand variables of each plot, from its trees."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.tables import find_column, labels, numbers
from canopyscale.core.tables.columns import (
    cell_error,
    simplified,
    source_of,
    usual_columns,
)
from canopyscale.core.tables.formats import TableSource, read_single
from canopyscale.reference.inventory.heights import complete_heights, dominant_heights
from canopyscale.reference.inventory.names import DATE_NAMES, ENCLOSING_NAMES, USUAL_NAMES
from canopyscale.reference.inventory.positions import joined_positions, mean_positions
from canopyscale.reference.inventory.settings import InventorySettings
from canopyscale.reference.inventory.trees import filled_down, read_trees

STAND_VARIABLES = (
    "stems",
    "basal_area",
    "mean_diameter",
    "quadratic_diameter",
    "mean_height",
    "dominant_height",
    "volume",
)
# The densest forests known stay below this, in m²/ha, but millimetres read as centimetres do not.
_HIGHEST_BASAL_AREA = 400
_FORM_FACTORS = (0.05, 3)


def summarise_plots(
    trees: TableSource,
    settings: InventorySettings | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    crs: Any = None,
    sheet: str | None = None,
    locations: TableSource | None = None,
    **options: Any,
) -> pd.DataFrame:
    """One row for each plot of a tree list.

    Parameters
    ----------
    trees
        A file (see `read_table`, which explains `sheet`) or a DataFrame, with a row per stem.
    settings, **options
        An `InventorySettings`, or any of its keys.
    x, y, crs
        The coordinate columns, if their names are unusual, and their CRS.
    locations
        A table or vector file with each plot's name and position, if the tree list has none.

    Returns
    -------
    DataFrame
        The list's columns that describe whole plots, with mean coordinates; then plot_area (m²),
        trees (counted), stems (per ha), basal_area (m²/ha), mean_diameter and quadratic_diameter
        (cm), and where they can be had mean_height, dominant_height (m) and volume (m³/ha).
        These are of living trees; recorded_stems (per ha) also counts dead trees and gaps.

    Examples
    --------
    >>> trees = pd.DataFrame({"plot": [1, 1], "dbh": [20, 30], "height": [18, 22]})
    >>> plots = summarise_plots(trees, plot_area=100, form_factor=0.5)
    >>> plots[["stems", "basal_area", "dominant_height", "volume"]].round(1).to_numpy().tolist()
    [[200.0, 10.2, 22.0, 106.0]]
    """
    settings = InventorySettings.checked((settings.model_dump() if settings else {}) | options)
    table = read_single(trees, sheet)
    rows, measured_columns = read_trees(table, settings)
    living = rows[rows["alive"]].assign(stems=10_000 / rows["area"])
    living["basal_area"] = np.pi * (living["diameter"] / 200) ** 2
    heights = complete_heights(living)

    stands = _stand_variables(living, heights, _tree_volumes(table, living, heights, settings))
    stands = stands.reindex(range(rows["plot"].max() + 1))
    totals = stands.columns.intersection(["trees", "stems", "basal_area", "volume"])
    stands = stands.fillna(dict.fromkeys(totals, 0)).astype({"trees": int})
    stands.insert(0, "plot_area", rows.groupby("plot")["area"].max().astype(float))
    stands["recorded_stems"] = (10_000 / rows["area"]).groupby(rows["plot"]).sum()
    if (typical := stands["basal_area"].median()) > _HIGHEST_BASAL_AREA:
        raise CanopyscaleError(
            f"{source_of(table)} gives a basal area of {typical:.0f} m²/ha, which no forest has. "
            "Check `plot_area`, and end the name of a column of millimetres with (mm)."
        )

    places = mean_positions(table, rows["plot"], x, y, crs) if locations is None else pd.DataFrame()
    replaced = {simplified(name) for name in [*measured_columns, *places, *stands]}
    descriptions = _descriptions(table, rows["plot"], replaced, settings)
    if locations is not None:
        places = joined_positions(descriptions, locations, settings, x, y, crs)
        descriptions = descriptions.drop(columns=places.columns, errors="ignore")
    plots = pd.concat([descriptions, places, stands], axis=1).reset_index(drop=True)
    plots.attrs["source"] = f"The plot summary of {table.attrs.get('source', 'the tree list')}"
    return plots


def _tree_volumes(
    table: pd.DataFrame, trees: pd.DataFrame, heights: pd.Series, settings: InventorySettings
) -> pd.Series:
    cylinders = trees["basal_area"] * heights
    if (settings.form_factor or settings.volume_equation) and heights.isna().any():
        raise CanopyscaleError(
            f"Volume needs heights, but {source_of(table)} has {heights.count()}. Set `height` to "
            "a column with at least three."
        )
    if settings.form_factor:
        return settings.form_factor * cylinders
    if settings.volume_equation:
        b0, b1, b2 = settings.volume_equation
        with np.errstate(over="ignore"):
            volumes = np.exp(b0 + b1 * np.log(trees["diameter"])) * heights**b2
        remedy = (
            "`volume_equation` must be ln V = b0 + b1 ln D + b2 ln H, with natural logarithms, "
            "V in m³, D in cm and H in m."
        )
    else:
        volumes = trees["volume"]
        remedy = 'Set `tree_volume` to a column of m³ per tree, or to "" if there is none.'
        if settings.tree_volume and volumes.isna().any():
            problem = "gives a living tree no volume. Fill it in, or set `volume_equation`."
            column = find_column(table, settings.tree_volume)
            raise cell_error(table, volumes.isna().idxmax(), column, problem)
    forms = (volumes / cylinders).dropna()
    if len(forms) and not _FORM_FACTORS[0] < forms.median() < _FORM_FACTORS[1]:
        raise CanopyscaleError(
            f"The trees of {source_of(table)} have {forms.median():.3g} times the volume of "
            f"cylinders as thick and as tall. {remedy}"
        )
    return volumes


def _stand_variables(trees: pd.DataFrame, heights: pd.Series, volumes: pd.Series) -> pd.DataFrame:
    def per_hectare(values: pd.Series | int) -> pd.Series:
        weighted = trees["stems"] * values
        return weighted.groupby(trees["plot"]).sum().where(weighted.notna().all() & (stems > 0))

    stems = trees.groupby("plot")["stems"].sum()
    stands = {
        "trees": trees.groupby("plot").size(),
        "stems": stems,
        "basal_area": per_hectare(trees["basal_area"]),
        "mean_diameter": per_hectare(trees["diameter"]) / stems,
        "quadratic_diameter": np.sqrt(per_hectare(trees["diameter"] ** 2) / stems),
        "mean_height": per_hectare(heights) / stems,
        "dominant_height": dominant_heights(trees, heights),
        "volume": per_hectare(volumes),
    }
    return pd.DataFrame(stands).dropna(axis=1, how="all")


def _descriptions(
    table: pd.DataFrame, plot: pd.Series, replaced: set[str], settings: InventorySettings
) -> pd.DataFrame:
    """The columns that hold one value per plot, such as its name, stand and age."""
    naming = (*USUAL_NAMES["plot"], *USUAL_NAMES["stratum"], *ENCLOSING_NAMES, *DATE_NAMES)
    names = usual_columns(table, naming)
    names += [find_column(table, name) for name in (settings.plot, settings.stratum) if name]
    columns = {}
    for column in table.select_dtypes(exclude="geometry").columns.drop_duplicates(keep=False):
        if simplified(column) in replaced | {"epsg"}:
            continue
        text = labels(table, column)
        counts = text.groupby(plot).nunique()
        if column in names:
            columns[column] = filled_down(text).groupby(plot).first()
        elif counts.max() == 1 and counts.mean() > 0.5:
            if not text.str.match(r"0\d", na=False).any():  # such as a clone's code
                with suppress(CanopyscaleError):
                    text = numbers(table, column)
            columns[column] = text.groupby(plot).first()
    return pd.DataFrame(columns)
