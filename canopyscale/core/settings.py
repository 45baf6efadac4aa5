"""The base of every table in a study file. Each package defines the tables it acts on."""

import os
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
    model_validator,
)

from canopyscale.core.errors import suggest

RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".img", ".asc")


class Section(BaseModel):
    """Immutable settings that refuse an unknown key and suggest the nearest known one."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known and key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, known)}")
        return given


def _resolve(given: Any, info: ValidationInfo) -> Any:
    if not isinstance(given, str | os.PathLike) or "://" in str(given):
        return given
    if not str(given).strip():
        raise ValueError("the path is empty")
    folder = (info.context or {}).get("folder", "")
    return os.path.abspath(os.path.join(folder, os.path.expanduser(given)))


def _unless_hidden(location: str, info: SerializationInfo) -> str:
    return "" if (info.context or {}).get("without_locations") else location


def as_list(given: Any) -> Any:
    """Let a single value stand for a list of one; use as a pydantic `BeforeValidator`."""
    return given if isinstance(given, list | tuple) else [given]


# A URL, or a path or glob that is made absolute from the study file's folder.
Location = Annotated[str, BeforeValidator(_resolve), PlainSerializer(_unless_hidden)]


def names_raster(given: object) -> bool:
    return str(given).lower().endswith(RASTER_SUFFIXES)


# A column's name or a keyword, kept as typed, or else the `Location` of a raster.
NameOrRaster = Annotated[
    str,
    BeforeValidator(lambda given, info: _resolve(given, info) if names_raster(given) else given),
    PlainSerializer(lambda name, info: _unless_hidden(name, info) if names_raster(name) else name),
]
