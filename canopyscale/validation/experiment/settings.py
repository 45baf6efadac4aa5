"""The [experiment] table of a study file."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from canopyscale.core.settings import ANY_CASE, Section, as_list

MOST_RUNS = 10_000
MOST_TREES = 10_000

_Split = Literal["random", "spatial"]
# One value or several, in any order.
_LEVELS = (
    BeforeValidator(as_list),
    Field(min_length=1),
    AfterValidator(lambda levels: tuple(sorted(set(levels)))),
)


class ExperimentSettings(Section):
    """Every combination of these levels is run on every imagery product.

    Attributes
    ----------
    sizes
        The shares of the samples to draw. Each draw is then split into training and test rows.
    splits
        "random" tests on a fifth of the drawn rows; "spatial" on those in a fifth of the groups.
    coordinates
        Whether longitude and latitude are among the predictors.
    runs
        How often each combination is repeated, on a new draw.
    trees
        In each forest.
    target
        The response to study; by default the study's first.
    """

    sizes: Annotated[tuple[float, ...], *_LEVELS] = (0.01, *(step / 20 for step in range(1, 11)))
    splits: Annotated[tuple[_Split, ...], *_LEVELS, ANY_CASE] = ("random", "spatial")
    coordinates: Annotated[tuple[bool, ...], *_LEVELS] = (False, True)
    runs: Annotated[int, Field(ge=1, le=MOST_RUNS)] = 300
    trees: Annotated[int, Field(ge=1, le=MOST_TREES)] = 500
    target: str | None = None

    @field_validator("sizes")
    @classmethod
    def _check_shares(cls, sizes: Any) -> Any:
        for size in sizes:
            if not 0 < size <= 1:
                raise ValueError(
                    f"{size:g} is no share of the samples. Use a number above 0 and up to 1, such "
                    "as 0.05 for 5%."
                )
        return sizes
