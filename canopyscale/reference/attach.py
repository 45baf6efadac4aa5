"""Features joined to the reference's cells, to make samples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from canopyscale.core.frame import PLACE_COLUMNS
from canopyscale.core.grid import LON_LAT
from canopyscale.reference.cells import CELL_COLUMNS, Cells

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

NO_FEATURES = "on nodata or with too few clear observations"


def attach_features(
    cells: Cells,
    features: Mapping[str, pd.DataFrame],
    predictors: Mapping[str, Sequence[str]],
    min_coverage: float,
) -> dict[str, pd.DataFrame]:
    """A table of samples for each imagery, all with the same rows: those valid in every imagery.

    Each of `features` is indexed like `cells.table`. A polygon takes the area-weighted mean of its
    valid cells. Samples that are left out are counted in `cells.dropped`.
    """
    valid = pd.Series(True, cells.table.index)
    for imagery, table in features.items():
        is_whole = np.isfinite(table[list(predictors[imagery])]).all(axis=1)
        valid &= is_whole.reindex(valid.index, fill_value=False)
    cells.table = cells.table.assign(weight=cells.table["weight"] * valid)
    covered = cells.table.groupby("sample")["weight"].transform("sum")
    cells.keep(covered >= min_coverage - 1e-6, NO_FEATURES)
    cells.require_some()

    used = cells.table[cells.table["weight"] > 0]
    samples = used.drop_duplicates("sample").drop(columns=list(CELL_COLUMNS))
    leading = [*PLACE_COLUMNS, "group"]
    samples = samples[[*leading, *samples.columns.difference(leading, sort=False)]]
    return {
        imagery: pd.concat(
            [samples.reset_index(drop=True), _per_sample(table.loc[used.index], used, samples)],
            axis=1,
        )
        for imagery, table in features.items()
    }


def _per_sample(features: pd.DataFrame, cells: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    features = features.drop(columns=list(samples), errors="ignore")  # lon and lat are there
    if len(cells) > len(samples):
        sums = features.mul(cells["weight"], axis=0).groupby(cells["sample"]).sum(min_count=1)
        weights = cells.groupby("sample")["weight"].sum()
        features = sums.div(weights, axis=0).astype(np.float32)
    return features.reset_index(drop=True)


def table_samples(plots: "GeoDataFrame", predictors: Sequence[str]) -> Cells:
    """Samples from plots that bring their own predictors, with whatever coordinates they have."""
    place: dict[str, Any] = {}
    if plots.geometry.notna().all():
        anchors = plots.representative_point()
        if plots.crs is not None:
            degrees = anchors.to_crs(LON_LAT)
            place = {"lon": degrees.x, "lat": degrees.y}
            if plots.crs.axis_info[0].unit_name != "metre" or plots.crs.to_epsg() == 3857:
                anchors = anchors.to_crs(anchors.estimate_utm_crs())  # for true distances
        epsg = (anchors.crs and anchors.crs.to_epsg()) or 0
        place = {"x": anchors.x, "y": anchors.y, "epsg": epsg} | place
    table = pd.DataFrame({"sample": plots.index, "cell_id": plots.index, **place, "group": None})
    table = table.assign(**plots.drop(columns="geometry")).astype({"group": "string"})
    cells = Cells(table, Counter(plots.attrs["dropped"]), names_records=True)
    cells.period = plots.attrs["period"]
    cells.keep(np.isfinite(table[list(predictors)]).all(axis=1), "missing a predictor")
    cells.require_some()
    return cells
