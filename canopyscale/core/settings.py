"""The base of every table in a study file. Each package defines the tables it acts on."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.files import redact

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

    @classmethod
    def checked(cls, given: Mapping[str, Any], folder: str = "") -> Self:
        """Settings from a user's values, with paths relative to `folder`, or one clear error."""
        try:
            return cls.model_validate(given, context={"folder": folder})
        except ValidationError as error:
            faults = {_key_of(fault): _describe(fault) for fault in error.errors()}
            # A list whose only item is wrong is also too short.
            causes = [key for key in faults if not any(k.startswith(f"{key}[") for k in faults)]
            raise CanopyscaleError("\n".join(faults[key] for key in causes)) from None


def _key_of(fault: Mapping[str, Any]) -> str:
    """The key as the user typed it, without pydantic's names for the members of a union."""
    steps = [step for step in fault["loc"] if not re.fullmatch(r"int|str|bool|.*\[.*", str(step))]
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).lstrip(".")


def _describe(fault: Mapping[str, Any]) -> str:
    key, message = _key_of(fault).removesuffix("[0]"), fault["msg"]
    match fault["type"]:
        case "value_error":
            return f"{key}: {fault['ctx']['error']}".removeprefix(": ")
        case "missing":
            return f"{key} is missing. Add it."
        case "model_type" | "dict_type":
            return f"{key} = {fault['input']!r} should be a table, such as [{key}]."
    return redact(f"{key} = {fault['input']!r}: {message[0].lower()}{message[1:]}.")


def _resolve(given: Any, info: ValidationInfo) -> Any:
    if not isinstance(given, str | os.PathLike) or "://" in str(given):
        return given
    if not str(given).strip():
        raise ValueError("the path is empty")
    folder = (info.context or {}).get("folder", "")
    path = os.path.abspath(os.path.join(folder, os.path.expanduser(given)))
    # A study file written on Windows is often run on a Linux cluster.
    return path if os.path.exists(path) else os.path.normpath(path.replace("\\", "/"))


def _unless_hidden(location: str, info: SerializationInfo) -> str:
    return "" if (info.context or {}).get("without_locations") else location


def as_list(given: Any) -> Any:
    """Let a single value stand for a list of one; use as a pydantic `BeforeValidator`."""
    return given if isinstance(given, list | tuple) else [given]


def _in_lower_case(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return list(map(_in_lower_case, given))
    return given.strip().lower() if isinstance(given, str) else given


# Marks a keyword of ours, or a list of them, as opposed to a name from the user's files.
ANY_CASE = BeforeValidator(_in_lower_case)
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]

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
