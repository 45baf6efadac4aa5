"""The [reference.inventory] table."""

from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from canopyscale.core.settings import Section, as_list

Codes = Annotated[tuple[str, ...], BeforeValidator(as_list)]


class InventorySettings(Section):
    """How to read a tree list. A column with a usual English or Portuguese name needs no setting.

    Attributes
    ----------
    plot, diameter, circumference, height
        Columns. Sizes are at breast height in centimetres and heights are in metres, unless the
        column's name ends in another unit.
    stratum
        A column within whose values plots are numbered, or "" if there is none.
    plot_area
        Square metres, or a column.
    status, dominant, dead
        A column of codes, and the codes that mark dominant trees and dead ones. Where no tree is
        marked dominant, the 100 thickest per hectare are.
    volume_equation, form_factor, tree_volume
        One way to get a tree's volume in m³: (b0, b1, b2) of ln V = b0 + b1 ln D + b2 ln H;
        f in V = f · basal area · H; or a column.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    plot: str | None = None
    stratum: str | None = None
    plot_area: float | str | None = Field(None, union_mode="left_to_right")
    diameter: str | None = None
    circumference: str | None = None
    height: str | None = None
    status: str | None = None
    dominant: Codes | None = None
    dead: Codes | None = None
    volume_equation: tuple[float, float, float] | None = None
    form_factor: Annotated[float, Field(gt=0, le=1)] | None = None
    tree_volume: str | None = None

    @model_validator(mode="after")
    def _refuse_rivals(self) -> Self:
        for rivals in (
            ("diameter", "circumference"),
            ("volume_equation", "form_factor", "tree_volume"),
        ):
            if len(given := [name for name in rivals if getattr(self, name) is not None]) > 1:
                raise ValueError(f"{' and '.join(given)} are both set. Keep one.")
        return self
