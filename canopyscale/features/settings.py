"""The [features] table of a study file."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, NonNegativeInt, PositiveInt

from canopyscale.core.settings import ANY_CASE, Location, Section
from canopyscale.features.presets import checked_percentiles, find_preset, reach


def _known_preset(name: str) -> str:
    find_preset(name)
    return name


class FeatureSettings(Section):
    """What the models see of each cell.

    Attributes
    ----------
    preset
        "full", "amazon" or "eucalyptus".
    percentiles
        Through time; the preset's own by default.
    min_clear
        The clear dates that a cell needs: by default 3, or 1 in a series of under ten dates.
    coordinates, clear_count
        Whether longitude and latitude, and the number of clear dates, are predictors.
    covariates
        Further predictors by name: rasters in any CRS and cell size.
    eigenvectors
        How many Moran eigenvectors of the samples' positions the models are given.
    """

    preset: Annotated[str, ANY_CASE, AfterValidator(_known_preset)] = "full"
    percentiles: Annotated[tuple[float, ...], BeforeValidator(checked_percentiles)] | None = None
    min_clear: PositiveInt | None = None
    coordinates: bool = False
    clear_count: bool = False
    covariates: dict[str, Location] = {}  # noqa: RUF012 (pydantic copies defaults)
    eigenvectors: NonNegativeInt = 0

    @property
    def halo(self) -> int:
        """How many cells a cube must reach past those that are mapped."""
        return reach(find_preset(self.preset).window_sizes)
