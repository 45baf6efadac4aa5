"""The study file that `canopyscale init` writes."""

from pathlib import Path

from canopyscale.core.errors import CanopyscaleError

TEMPLATE = """\
# A canopyscale study. Paths are relative to this file. Lines with "#" show further settings.

output = "out"                    # a folder, or a URL such as s3://bucket/acre
# seed = 0
# keep_cubes = false              # remove each cube once its features are stored

[area]                            # by default, wherever there is imagery
# aoi = "area.gpkg"               # or bounds = [west, south, east, north], or tiles = ["19LBJ"]
# resolution = 90                 # metres; by default the imagery's own

[imagery.landsat]                 # one table for each product; the name is yours
source = "scenes/"                # folder, glob, .tar, Zarr cube, STAC items file or STAC API
# start = 2016-01-01              # a STAC API needs start and end
# end = 2020-12-31
# bands = ["blue", "green", "red", "nir", "swir1", "swir2"]   # plain GeoTIFFs only
# scale = 0.0001                  # plain GeoTIFFs only: turns stored values into 0-1

[features]
# preset = "full"                 # or "amazon" or "eucalyptus"
# coordinates = false
# covariates = { elevation = "dem.tif" }

[reference]
source = "lidar/"                 # point clouds, rasters, a table or vector file of plots, or GEDI
# target = "height"               # a name; for plots, a column or a list of columns
# x = "E"                         # plot tables: the coordinate columns and their CRS
# y = "N"
# crs = "EPSG:31983"

[model]
# kinds = ["forest", "boosting"]  # also linear, svm, neural; by default those that suit the data
# kriging = "auto"                # or "none", "simple" or "ordinary"

[validation]
# split = "auto"                  # or blocks, groups, buffered, knndm, systematic, random, given
# folds = 5                       # with split = "given": a raster or a column of fold ids

# [experiment]                    # with no keys, the Amazon paper's design
# runs = 300

[map]
# mask = "forest.tif"
# zones = "stands.gpkg"
# interval = 0.9
# mosaic = "EPSG:5880"

[report]
# title = "Canopy height in Acre"
# units = { height = "m" }
"""


def write_template(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(TEMPLATE)
    except FileExistsError:
        raise CanopyscaleError(f"{path} exists already. Give the new file another name.") from None
