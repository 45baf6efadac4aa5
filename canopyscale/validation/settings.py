"""The [validation] table of a study file."""

from typing import Annotated, Literal, Self

from pydantic import PositiveFloat, model_validator

from canopyscale.core.settings import ANY_CASE, NameOrRaster, Section

MOST_FOLDS = 200

SplitName = Literal[
    "auto", "blocks", "groups", "buffered", "knndm", "systematic", "random", "given"
]


class ValidationSettings(Section):
    """How samples are held out.

    Attributes
    ----------
    split
        "auto" takes the given folds if there are any, else groups when there are enough, else
        folds whose distances to the training data match the map's, or blocks without a map.
    folds
        How many folds; or the raster or column that holds each sample's fold.
    block_size
        The side of a block in metres, for "blocks" and "buffered". By default, about ten blocks
        go to each fold.
    buffer
        Training samples closer than this many metres to a held-out one are left out. "buffered"
        needs it; any other split may have it.
    importance
        "removal" refits without each feature in turn; "permutation" shuffles it instead. "auto"
        removes when there are few samples and features.
    """

    split: Annotated[SplitName, ANY_CASE] = "auto"
    folds: int | NameOrRaster = 5
    block_size: PositiveFloat | None = None
    buffer: PositiveFloat | None = None
    importance: Annotated[Literal["auto", "removal", "permutation", "none"], ANY_CASE] = "auto"

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if isinstance(self.folds, int) and not 2 <= self.folds <= MOST_FOLDS:
            raise ValueError(f"folds = {self.folds} is out of range. Use 2 to {MOST_FOLDS}.")
        if isinstance(self.folds, str) and self.split not in ("auto", "given"):
            raise ValueError(
                f'folds = {self.folds!r} names given folds, but split = "{self.split}". '
                'Set split = "given", or give a number of folds.'
            )
        if self.block_size and self.split not in ("auto", "blocks", "buffered"):
            raise ValueError(
                f'block_size has no effect with split = "{self.split}". Set split = "blocks".'
            )
        if self.split == "buffered" and not self.buffer:
            raise ValueError('split = "buffered" needs `buffer`, a distance in metres.')
        return self
