"""What the features are, in enough detail to tell whether a model may be applied to them."""

import math
from collections.abc import Collection, Iterable

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import BANDS
from canopyscale.core.settings import Section
from canopyscale.features.formulas import bands_in
from canopyscale.features.presets import INDICES, PRESETS, reach
from canopyscale.features.settings import FeatureSettings

CLEAR_COUNT = "clear_count"
COORDINATES = ("lon", "lat")
_SAMPLE_COLUMNS = ("cell_id", "x", "y", "epsg", "tile", "group", "fold", *COORDINATES, CLEAR_COUNT)


class FeatureDefinition(Section):
    """The features of one imagery. It holds no paths, and is saved with a model as JSON.

    Attributes
    ----------
    formulas
        Each variable that is reduced through time, with its formula.
    windowed, window_sizes
        The variables whose medians are also summarised in windows, and those windows' widths.
    layers
        Further layers of the cube, such as `sun_zenith`, that are reduced but predict nothing.
    resolution, level
        The cell size in metres, and the reflectance: "toa", "surface", "nbar" or "unknown".
    """

    preset: str
    formulas: dict[str, str]
    percentiles: tuple[float, ...]
    windowed: tuple[str, ...] = ()
    window_sizes: tuple[int, ...] = ()
    clear_count: bool = False
    covariates: tuple[str, ...] = ()
    coordinates: bool = False
    layers: tuple[str, ...] = ()
    resolution: float | None = None
    level: str = "unknown"

    @classmethod
    def of(
        cls,
        settings: FeatureSettings,
        bands: Collection[str],
        resolution: float | None = None,
        level: str = "unknown",
        layers: Iterable[str] = (),
    ) -> "FeatureDefinition":
        """The features that the settings give for imagery that has these bands."""
        _require_bands(settings.preset, bands)
        preset = PRESETS[settings.preset]
        percentiles = settings.percentiles or preset.percentiles
        if preset.windowed and 50 not in percentiles:
            percentiles = (*percentiles, 50)
        definition = cls(
            preset=settings.preset,
            formulas=_formulas(settings.preset),
            percentiles=percentiles,
            windowed=preset.windowed,
            window_sizes=preset.window_sizes,
            clear_count=settings.clear_count,
            coordinates=settings.coordinates,
            layers=tuple(layers),
            resolution=resolution,
            level=level,
        )
        for name in settings.covariates:
            if name in (*definition.names, *definition.extras, *_SAMPLE_COLUMNS):
                raise CanopyscaleError(
                    f"features.covariates: the name {name!r} is taken by a column of the samples. "
                    "Choose another."
                )
        return definition.model_copy(update={"covariates": tuple(settings.covariates)})

    @property
    def bands(self) -> tuple[str, ...]:
        needed = bands_in(self.formulas.values())
        return tuple(band for band in BANDS if band in needed)

    @property
    def halo(self) -> int:
        return reach(self.window_sizes)

    @property
    def metrics(self) -> tuple[str, ...]:
        """The percentiles of bands and indices, such as `red_p25`."""
        return self.metrics_of(self.formulas)

    @property
    def window_features(self) -> dict[str, tuple[str, ...]]:
        """For each median, the features of its windows, such as `red_mean3` and `red_std3`."""
        suffixes = [f"{kind}{size}" for size in self.window_sizes for kind in ("mean", "std")]
        return {
            f"{variable}_p50": tuple(f"{variable}_{suffix}" for suffix in suffixes)
            for variable in self.windowed
        }

    @property
    def names(self) -> tuple[str, ...]:
        """The predictors, in order."""
        return (
            *self.metrics,
            *(name for names in self.window_features.values() for name in names),
            *([CLEAR_COUNT] if self.clear_count else []),
            *self.covariates,
            *(COORDINATES if self.coordinates else ()),
        )

    @property
    def extras(self) -> tuple[str, ...]:
        """The stored layers that are no predictors."""
        return (*([] if self.clear_count else [CLEAR_COUNT]), *self.metrics_of(self.layers))

    def metrics_of(self, variables: Iterable[str]) -> tuple[str, ...]:
        return tuple(f"{name}_p{p:.15g}" for name in variables for p in self.percentiles)

    def require_same(self, other: "FeatureDefinition") -> None:
        """Refuse to give a model that was fitted on these features the `other` ones."""
        if difference := self._difference(other):
            raise CanopyscaleError(f"The saved model does not fit these features: {difference}")

    def _difference(self, other: "FeatureDefinition") -> str | None:
        for key in ("preset", "percentiles", "coordinates", "clear_count", "covariates"):
            fitted, given = getattr(self, key), getattr(other, key)
            if isinstance(fitted, tuple):
                fitted, given = sorted(fitted), sorted(given)
            if fitted != given:
                return (
                    f"it was fitted with features.{key} = {fitted!r}, not {given!r}. Use the same."
                )
        if self.formulas != other.formulas or self.window_features != other.window_features:
            return f"the preset {self.preset!r} has changed since. Fit the model again."
        sizes = (self.resolution, other.resolution)
        if sizes[0] and sizes[1] and not math.isclose(sizes[0], sizes[1], rel_tol=0.01):
            return (
                f"it was fitted on {sizes[0]:g} m cells, not {sizes[1]:g} m. "
                f"Set area.resolution = {sizes[0]:g}."
            )
        levels = {self.level, other.level} - {"unknown"}
        if "toa" in levels and len(levels) > 1:  # view-angle correction keeps the scale
            return (
                f"it was fitted on {self.level!r} reflectance, not {other.level!r}. Use imagery "
                "with the same atmospheric correction."
            )
        return None


def _formulas(preset: str) -> dict[str, str]:
    return {name: name if name in BANDS else INDICES[name] for name in PRESETS[preset].variables}


def _require_bands(preset: str, bands: Collection[str]) -> None:
    lacking = {name: bands_in(_formulas(name).values()) - set(bands) for name in PRESETS}
    if lacking[preset]:
        usable = [f' or use preset = "{name}"' for name in PRESETS if not lacking[name]]
        raise CanopyscaleError(
            f"The preset {preset!r} needs the bands {', '.join(sorted(lacking[preset]))}, but the "
            f"imagery has only: {', '.join(map(str, bands)) or 'none'}. "
            f"Add or rename them{''.join(usable)}."
        )
