"""The [model] table of a study file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from canopyscale.core.settings import Location, Section, as_list


class ModelSettings(Section):
    """Which models are compared, and how they are fitted."""

    kinds: Annotated[tuple[str, ...], BeforeValidator(as_list)] | None = None
    kriging: Literal["auto", "none", "simple", "ordinary"] = "auto"
    max_samples: int = Field(default=100_000, ge=10, le=2_000_000)
    saved: Location | None = Field(default=None, alias="from")
    linear: dict[str, Any] = {}
    forest: dict[str, Any] = {}
    boosting: dict[str, Any] = {}
    svm: dict[str, Any] = {}
    neural: dict[str, Any] = {}
