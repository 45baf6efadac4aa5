"""Finding the table among the rows of a text file or a worksheet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.tables.columns import UNIT, simplified
from canopyscale.core.tables.values import MISSING

HEADER_SEARCH_ROWS = 100
_BATCH_ROWS = 20_000
_NUMBER_OR_DATE = re.compile(r"[-+\d\s.,:/]+([eE][-+]?\d+)?")
_TOTAL = re.compile(r"\s*((sub-?|grand )?tota(l|ls|is)( geral)?|sum|soma)\W*", re.IGNORECASE)
_AVERAGES = {"mean", "average", "media", "desviopadrao", "sd"}

# The line number and the cells.
Row = tuple[int, Sequence[Any]]


def table_from_rows(rows: Iterable[Row], source: str, row_word: str) -> pd.DataFrame:
    """The named columns below the header. Rows are text if `row_word` is "line", else any value."""
    filled = (row for row in rows if any(map(_has_value, row[1])))
    top = list(islice(filled, HEADER_SEARCH_ROWS))
    if not top:
        return pd.DataFrame()
    # A title has fewer words than the header, and rows of data have numbers in place of some.
    position = max(range(len(top)), key=lambda index: _count_words(top[index][1]))
    header, below = top[position][1], top[position + 1 :]
    names = [" ".join(str(cell).split()) if _is_filled(cell) else "" for cell in header]
    if below and _holds_units(below[0][1]):
        for column, unit in enumerate(below.pop(0)[1][: len(names)]):
            names[column] += f" ({unit.strip(' ()[]')})" if names[column] and _is_word(unit) else ""

    # Joined files repeat their header.
    body: Iterator[Row] = (
        row for row in chain(below, filled) if row[1] != header and not _is_total(row[1])
    )
    is_text = row_word == "line"
    if is_text:
        body = _no_wider_than(len(names), body, source)
    batches = []
    while batch := list(islice(body, _BATCH_ROWS)):
        lines, cells = zip(*batch, strict=True)
        columns = dict(zip(range(len(names)), zip_longest(*cells), strict=False))
        frame = pd.DataFrame(columns, pd.Index(lines, name=row_word), dtype=object)
        frame = frame.reindex(columns=[column for column, name in enumerate(names) if name])
        batches.append(frame.astype("string[pyarrow]" if is_text else object))
    if not batches:
        return pd.DataFrame()
    table = _without_averages(pd.concat(batches).set_axis(list(filter(None, names)), axis=1))
    table.attrs["source"] = source
    return table


def _is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def _has_value(cell: Any) -> bool:
    return cell.strip().lower() not in MISSING if isinstance(cell, str) else cell is not None


def _is_word(cell: Any) -> bool:
    return isinstance(cell, str) and _has_value(cell) and not _NUMBER_OR_DATE.fullmatch(cell)


def _is_total(cells: Sequence[Any]) -> bool:
    """Whether a row holds sums, which would pass for one more plot or tree."""
    return _TOTAL.fullmatch(str(next(filter(None, cells), ""))) is not None


def _count_words(cells: Sequence[Any]) -> tuple[int, bool]:
    return len(set(filter(_is_word, cells))), sum(map(_is_filled, cells)) > 1


def _holds_units(cells: Sequence[Any]) -> bool:
    filled = [str(cell).strip() for cell in cells if _has_value(cell)]
    units = [cell for cell in filled if cell[0] in "([" or UNIT.fullmatch(simplified(cell))]
    return 2 * len(units) > len(filled) and not any(re.match(r"[-+]?\d", cell) for cell in filled)


def _no_wider_than(width: int, rows: Iterable[Row], source: str) -> Iterator[Row]:
    for line, cells in rows:
        if len(cells) > width and any(map(_is_filled, cells[width:])):
            raise CanopyscaleError(
                f"{source}, line {line}: there are {len(cells)} cells, ending in {cells[-1]!r}, "
                f"but {width} column names. Put quotes around a value that holds the separator, "
                "such as a decimal comma, or name every column."
            )
        yield line, cells


def _without_averages(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out closing rows of means. "Média" is also a class, but then it fills a whole row."""
    while len(table) > 1:
        last = np.array([pd.notna(cell) and _is_filled(cell) for cell in table.iloc[-1]])
        cells = table.iloc[:, last.argmax()].astype("string")
        word = cells.fillna("").iloc[-1]
        is_sparse = last.sum() < sum(map(_is_filled, table.iloc[0].dropna()))
        if simplified(word) not in _AVERAGES or not is_sparse or (cells == word).sum() > 1:
            break
        table = table.iloc[:-1]
    return table
