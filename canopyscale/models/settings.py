"""The [model] table of a study file."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, create_model, model_validator

from canopyscale.core.errors import suggest
from canopyscale.core.settings import ANY_CASE, Location, Section, as_list
from canopyscale.models.kinds import KINDS

_MOST_COMBINATIONS = 1000


def known_kinds(given: Any) -> list[str]:
    for name in as_list(given):
        if not isinstance(name, str) or name not in KINDS:
            raise ValueError(f"unknown kind {name!r}. {suggest(str(name), KINDS)}")
    return as_list(given)


Kinds = Annotated[tuple[str, ...], BeforeValidator(known_kinds), ANY_CASE]

if TYPE_CHECKING:
    _KindTables = Section
else:
    _KindTables = create_model(
        "_KindTables", __base__=Section, **dict.fromkeys(KINDS, (dict[str, Any], {}))
    )


class ModelSettings(_KindTables):
    """Which models are compared, and how they are fitted.

    Each kind also has a table of its estimator's parameters, such as [model.forest], in which a
    list is searched.

    Attributes
    ----------
    kinds
        By default, those that suit the sample size, and those that have a table.
    kriging
        Of the residuals. "auto" keeps it only where validation shows that it helps.
    max_samples
        A larger reference is thinned evenly in space to this many rows.
    saved
        The key `from`: the folder of a saved model, to apply instead of fitting one.
    """

    kinds: Kinds | None = None
    kriging: Annotated[Literal["auto", "none", "simple", "ordinary"], ANY_CASE] = "auto"
    max_samples: int = Field(default=100_000, ge=10, le=2_000_000)
    saved: Location | None = Field(default=None, alias="from")

    def kinds_for(self, rows: int) -> list[str]:
        """The kinds to compare on so many samples, the simplest first."""
        if self.kinds:
            return [name for name in KINDS if name in self.kinds]
        return [name for name, kind in KINDS.items() if rows in kind.suits or getattr(self, name)]

    @model_validator(mode="after")
    def _check_kinds(self) -> Self:
        if self.kinds == ():
            raise ValueError(f"kinds is empty. Choose from: {', '.join(KINDS)}.")
        for name in KINDS:
            if table := getattr(self, name):
                _check_table(name, table)
        return self


def _check_table(kind: str, table: dict[str, Any]) -> None:
    """Refuse settings that the estimator would refuse, by fitting it to a few made-up rows."""
    import numpy as np

    estimator_class = KINDS[kind].estimator_class()
    known = estimator_class().get_params()
    if math.prod(len(as_list(values)) for values in table.values()) > _MOST_COMBINATIONS:
        raise ValueError(f"[model.{kind}] lists over {_MOST_COMBINATIONS} combinations. Drop some.")
    for key, values in table.items():
        if key not in known:
            raise ValueError(f"unknown key {key!r} in [model.{kind}]. {suggest(key, known)}")
        if values == []:
            raise ValueError(f"{key} in [model.{kind}] is an empty list. Give a value.")
        for value in as_list(values):
            try:
                estimator_class(**{key: value}).fit(np.eye(6), np.arange(6.0))
            except (ValueError, TypeError) as error:
                raise ValueError(f"{key} = {value!r} in [model.{kind}]: {error}") from error
