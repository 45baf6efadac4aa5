"""The STAC item that says where a map is and how it was made."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import shapely
from odc.geo.geobox import GeoBox

from canopyscale.core.grid import LON_LAT, epsg_of
from canopyscale.core.tiles import outline

_PROJECTION = "https://stac-extensions.github.io/projection/v2.0.0/schema.json"
_COG = "image/tiff; application=geotiff; profile=cloud-optimized"


def stac_item(
    path: str, grid: GeoBox, bands: Sequence[str], provenance: Mapping[str, Any]
) -> dict[str, Any]:
    """The item that goes beside the COG at `path`. Its dates are `provenance["period"]`."""
    first, last = provenance["period"]
    footprint = shapely.orient_polygons(outline(grid, LON_LAT).simplify(1e-4))
    epsg = epsg_of(grid)
    projection = (
        {"proj:code": f"EPSG:{epsg}"} if epsg else {"proj:wkt2": str(grid.crs and grid.crs.wkt)}
    )
    return {
        "type": "Feature",
        "stac_version": "1.1.0",
        "stac_extensions": [_PROJECTION],
        "id": path.removesuffix(".tif").replace("/", "-"),
        "geometry": shapely.geometry.mapping(footprint),
        "bbox": footprint.bounds,
        "properties": {
            "datetime": None,
            "start_datetime": f"{first}T00:00:00Z",
            "end_datetime": f"{last}T23:59:59Z",
            **projection,
            "proj:shape": grid.shape.yx,
            "proj:transform": grid.affine[:6],
            **{f"canopyscale:{key}": value for key, value in provenance.items() if key != "period"},
        },
        "links": [],
        "assets": {
            "map": {
                "href": f"./{quote(posixpath.basename(path))}",
                "type": _COG,
                "roles": ["data"],
                "bands": [
                    {"name": name, "data_type": "float32", "nodata": "nan"} for name in bands
                ],
            }
        },
    }
