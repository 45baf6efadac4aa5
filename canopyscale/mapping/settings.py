"""The [map] table of a study file."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from canopyscale.core.settings import ANY_CASE, Location, Section
from canopyscale.models.settings import known_kinds


def _known_crs(given: Any) -> str:
    import pyproj

    name = f"EPSG:{given}" if isinstance(given, int) else str(given)
    try:
        crs = pyproj.CRS(name)
    except pyproj.exceptions.CRSError:
        crs = None
    if crs is None or not (crs.is_projected or crs.is_geographic):
        raise ValueError(f'{given!r} is not the CRS of a map. Give one such as "EPSG:5880"')
    return name


def _flag_or_list(given: Any) -> Any:
    return given if isinstance(given, bool) else known_kinds(given)


class MapSettings(Section):
    """What is mapped, and what is made from the maps.

    Attributes
    ----------
    mask
        A raster or polygons. Only cells whose centre lies on a pixel other than 0 and nodata, or
        in a polygon, are mapped.
    zones
        Polygons, such as stands, to give means and totals for.
    zone_id
        The column that names the zones; polygons with one name are one zone. By default the first
        column of text or integers that tells all of them apart, or else their row numbers.
    interval
        The share of true values that the prediction intervals should hold.
    mosaic
        A CRS in which to join each map's tiles into one file.
    candidates
        Which models are mapped besides the selected one: true for all, or a list of kinds.
    """

    mask: Location | None = None
    zones: Location | None = None
    zone_id: str | None = None
    interval: Annotated[float, Field(gt=0, lt=1)] = 0.9
    mosaic: Annotated[str, BeforeValidator(_known_crs)] | None = None
    candidates: Annotated[bool | tuple[str, ...], BeforeValidator(_flag_or_list), ANY_CASE] = False

    def maps_candidate(self, kind: str) -> bool:
        return self.candidates if isinstance(self.candidates, bool) else kind in self.candidates
