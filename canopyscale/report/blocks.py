"""The pieces that a page is made of. They hold plain text, which the template escapes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import pandas as pd

from canopyscale.report.wording import MISSING, decimals_for, number

MOST_ROWS = 100


@dataclass(frozen=True)
class Heading:
    text: str
    kind: ClassVar[str] = "heading"


@dataclass(frozen=True)
class Paragraph:
    text: str
    is_lead: bool = False
    kind: ClassVar[str] = "paragraph"


@dataclass(frozen=True)
class Notes:
    """Things to be careful of."""

    sentences: Sequence[str]
    kind: ClassVar[str] = "notes"


@dataclass(frozen=True)
class KeyFigures:
    """A few large values, by their labels."""

    values: Mapping[str, str]
    kind: ClassVar[str] = "key_figures"


@dataclass(frozen=True)
class Definitions:
    values: Mapping[str, str]
    kind: ClassVar[str] = "definitions"


@dataclass(frozen=True)
class Chart:
    """A function of `report.figures`, by name, with its arguments after the output folder.

    `data` names the stored files behind it, and `after` its counterpart in a paper.
    """

    function: str
    arguments: tuple[object, ...]
    title: str
    caption: str = ""
    data: str = ""
    after: str = ""
    kind: ClassVar[str] = "chart"


@dataclass(frozen=True)
class Column:
    """Cells as text. `shades`, from -1 to 1, tint them; `bars`, from 0 to 1, underline them."""

    heading: str
    cells: Sequence[str]
    is_numeric: bool = True
    shades: Sequence[float] = ()
    bars: Sequence[float] = ()

    @classmethod
    def of_text(cls, heading: str, values: Iterable[object]) -> Self:
        return cls(heading, [MISSING if pd.isna(each) else str(each) for each in values], False)

    @classmethod
    def of_numbers(cls, heading: str, values: pd.Series, decimals: int | None = None) -> Self:
        decimals = decimals_for(values) if decimals is None else decimals
        return cls(heading, [number(value, decimals) for value in values])


@dataclass(frozen=True)
class Table:
    """Columns with no values are not shown. `total` counts the rows that were left out too."""

    title: str
    columns: Sequence[Column]
    caption: str = ""
    data: str = ""
    after: str = ""
    marked: Sequence[bool] = ()
    total: int = 0
    kind: ClassVar[str] = "table"

    @property
    def shown(self) -> list[Column]:
        return [column for column in self.columns if set(column.cells) - {MISSING, ""}]

    @property
    def rows(self) -> int:
        return len(self.columns[0].cells)


Block = Heading | Paragraph | Notes | KeyFigures | Definitions | Chart | Table


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block] = field(default_factory=list)
