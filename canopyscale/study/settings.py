"""The study file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.settings import Location, Section
from canopyscale.features.settings import FeatureSettings
from canopyscale.imagery.area import AreaSettings
from canopyscale.imagery.settings import ImagerySettings
from canopyscale.mapping.settings import MapSettings
from canopyscale.models.settings import ModelSettings
from canopyscale.reference.settings import ReferenceSettings
from canopyscale.report.settings import ReportSettings
from canopyscale.validation.experiment.settings import ExperimentSettings
from canopyscale.validation.settings import ValidationSettings


class StudySettings(Section):
    """Everything in a study file.

    Attributes
    ----------
    output
        The folder or URL that the results go to.
    seed
        All randomness derives from it.
    keep_cubes
        False removes each cube once its features are stored.
    """

    output: Location
    seed: NonNegativeInt = 0
    keep_cubes: bool = True
    area: AreaSettings = AreaSettings()
    imagery: dict[str, ImagerySettings] = Field(default_factory=dict)
    features: FeatureSettings = FeatureSettings()
    reference: ReferenceSettings | None = None
    model: ModelSettings = ModelSettings()
    validation: ValidationSettings = ValidationSettings()
    experiment: ExperimentSettings | None = None
    map: MapSettings = MapSettings()
    report: ReportSettings = ReportSettings()

    @model_validator(mode="before")
    @classmethod
    def _require_named_imagery(cls, given: dict) -> dict:
        imagery = given.get("imagery") if isinstance(given, dict) else None
        if isinstance(imagery, dict) and not isinstance(imagery.get("source", {}), dict):
            raise ValueError("[imagery] needs a name of your choice, as in [imagery.landsat].")
        return given

    @model_validator(mode="after")
    def _require_coherent_inputs(self) -> Self:
        has_predictors = bool(self.reference and self.reference.predictors)
        learns = self.reference is not None and not self.model.saved
        faults = {
            "The study has no imagery. Add a table such as [imagery.landsat] with a `source`, or "
            "name a table's own columns in reference.predictors.": not (
                self.imagery or has_predictors
            ),
            "reference.predictors is for a study without imagery. Remove it, or the imagery.": (
                self.imagery and has_predictors
            ),
            "model.from applies a saved model, so [reference] would go unused. Remove one.": (
                self.model.saved and self.reference
            ),
            "[experiment] needs a [reference] to learn from.": self.experiment and not learns,
            "[map] mask, zones and mosaic need imagery to map.": not self.imagery
            and (self.map.mask or self.map.zones or self.map.mosaic),
            f"output = {self.output!r} is a file. Name a folder.": os.path.isfile(self.output),
            "Two imagery names differ only in letter case. Rename one.": (
                len({name.lower() for name in self.imagery}) < len(self.imagery)
            ),
            f"output = {self.output!r} is also a source. Give the results a folder of their own.": (
                self.output in self.sources
            ),
        }
        for message in filter(faults.get, faults):
            raise ValueError(message)
        return self

    @property
    def sources(self) -> list[str]:
        scenes = [source for table in self.imagery.values() for source in table.source]
        return [*scenes, *(self.reference.source if self.reference else ())]

    @property
    def given_folds(self) -> str | None:
        """The raster or the column that holds each sample's fold."""
        return self.validation.folds if isinstance(self.validation.folds, str) else None


def read_settings(path: str | os.PathLike[str]) -> StudySettings:
    """Read and check a study file. Its paths are relative to its own folder."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        return StudySettings.checked(tomllib.loads(text), os.path.dirname(os.path.abspath(path)))
    except OSError as error:
        raise CanopyscaleError(
            f"Cannot read the study file {path}: {error.strerror}. `canopyscale init` writes one."
        ) from error
    except UnicodeDecodeError as error:
        raise CanopyscaleError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise CanopyscaleError(f"{path} is not valid TOML: {error}.{_hint(text, error)}") from error
    except CanopyscaleError as error:
        raise CanopyscaleError(f"{path}: {error}") from None


_HINTS = {
    "\u00a0": "The line has a no-break space, as text from a web page may. Type a plain one.",
    "^```": "Remove the lines of backticks.",
    r"\\": "Write paths with / or inside 'single quotes'.",
    "[\u201c\u201d\u2018\u2019]": 'Use straight quotes, "like these".',
    r"=\s*(True|False|TRUE|FALSE)": "Write true and false in lower case.",
    r"=\s*\d+,\d": "Write decimals with a point.",
    r"=\s*\d+[/.-]\d+[/.-]\d": "Write dates as 2020-12-31.",
    r"=\s*[^\s\d\"'\[{]": 'Put text in "quotes".',
}


def _hint(text: str, error: tomllib.TOMLDecodeError) -> str:
    number = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    return next((f" {hint}" for sign, hint in _HINTS.items() if re.search(sign, line)), "")
