"""The [reference] table of a study file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from canopyscale.core.frame import PLACE_COLUMNS
from canopyscale.core.settings import ANY_CASE, Location, NameOrRaster, Names, Section, as_list
from canopyscale.reference.cells import CELL_COLUMNS
from canopyscale.reference.gedi import GediSettings
from canopyscale.reference.inventory import InventorySettings

_TAKEN = (*PLACE_COLUMNS, *CELL_COLUMNS, "group", "fold", "coverage", "geometry")


class ReferenceSettings(Section):
    """The measurements that models learn from.

    Attributes
    ----------
    source
        Point clouds, rasters, tables or vector files of plots, or GEDI granules.
    target
        What to call the measurement; for plots, one or more columns.
    group
        What is held out together: a raster of ids, a column of plots, a regular expression for
        the names of point clouds, "file", or "transect" for patches of touching data.
    min_coverage
        The share of a cell that the reference must cover, and of a polygon that the imagery must.
    max_cells
        A larger reference is thinned evenly in space.
    band
        Rasters: the band to read, counted from 1.
    ground, percentile
        Lidar: where the ground comes from, and the percentile of the first returns.
    x, y, sheet, plot_area, inventory
        Plots: the coordinate columns, the sheet or layer, a plot's square metres, and how to
        summarise a tree list.
    crs
        Lidar and plots: the CRS of files that lack one.
    predictors
        A table's own predictors, for a study without imagery.
    """

    source: Annotated[tuple[Location, ...], BeforeValidator(as_list), Field(min_length=1)]
    target: Annotated[Names, Field(min_length=1)] = ("height",)
    group: NameOrRaster | None = None
    min_coverage: Annotated[float, Field(gt=0, le=1)] = 0.9
    max_cells: Annotated[int, Field(ge=10, le=5_000_000)] = 1_000_000
    band: PositiveInt | None = None
    ground: Annotated[Literal["auto", "provided", "classify"], ANY_CASE] = "auto"
    percentile: Annotated[float, Field(ge=0, le=100)] = 95
    x: str | None = None
    y: str | None = None
    crs: Annotated[str, BeforeValidator(str)] | None = None
    sheet: str | None = None
    plot_area: PositiveFloat | None = None
    predictors: Names = ()
    inventory: InventorySettings | None = None
    gedi: GediSettings = GediSettings()

    @model_validator(mode="before")
    @classmethod
    def _share_plot_area(cls, given: Any) -> Any:
        if (
            isinstance(given, dict)
            and "plot_area" in given
            and isinstance(given.get("inventory"), dict)
        ):
            return given | {"inventory": {"plot_area": given["plot_area"]} | given["inventory"]}
        return given

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        for target in self.target:
            if not target.strip() or target in _TAKEN:
                raise ValueError(f"a target cannot be called {target!r}. Choose another name.")
            if target in self.predictors or self.target.count(target) > 1:
                raise ValueError(f"{target!r} is listed twice among targets and predictors.")
        return self
