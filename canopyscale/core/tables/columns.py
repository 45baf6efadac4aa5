"""Finding a column whatever its letter case, accents, spacing and unit."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from canopyscale.core.errors import CanopyscaleError, suggest

UNIT = re.compile(r"(mm|cm|m|km|ft|in|kg|mg|t|ha|ac|deg|degrees|graus)[23]?(ha1?)?")
_LAST_WORD = re.compile(r"(.+?)(?:\s*[(\[](.*)[)\]]|[\s_.]+([^\s_.]+)\.?)")


def simplified(text: str) -> str:
    """Only the letters and digits, in lower case and without accents.

    >>> simplified("Área da parcela (m²)")
    'areadaparcelam2'
    """
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def split_unit(column: str) -> tuple[str, str]:
    """A column's simplified name and unit; the unit is "" when none is given.

    >>> split_unit("DAP (cm)"), split_unit("area_ha"), split_unit("plot_area")
    (('dap', 'cm'), ('area', 'ha'), ('plotarea', ''))
    """
    if match := _LAST_WORD.fullmatch(column.strip()):
        name, bracketed, last_word = match.groups()
        if bracketed is not None or UNIT.fullmatch(simplified(last_word)):
            return simplified(name), simplified(bracketed or last_word or "")
    return simplified(column), ""


def source_of(table: pd.DataFrame) -> str:
    return table.attrs.get("source", "The table")


def cell_error(table: pd.DataFrame, row: object, column: str, problem: str) -> CanopyscaleError:
    """An error that quotes a cell and its place; `problem` goes on from the cell's value."""
    value = table.loc[row, column]
    shown = "an empty cell" if pd.isna(value) or value == "" else repr(str(value)[:60])
    place = f"{table.index.name or 'row'} {row}, column {column!r}"
    return CanopyscaleError(f"{source_of(table)}, {place}: {shown} {problem}")


def missing_column(table: pd.DataFrame, what: str, remedy: str) -> CanopyscaleError:
    if others := table.attrs.get("other_sheets"):
        remedy += f" To read another sheet ({', '.join(others)}), set `sheet`."
    return CanopyscaleError(f"{source_of(table)} has no column {what}. {remedy}")


def columns_called(table: pd.DataFrame, name: str) -> list[str]:
    """The columns that match `name` most closely."""
    simple = simplified(name)
    return (
        [column for column in table.columns if column == name]
        or [column for column in table.columns if simplified(column) == simple]
        or [
            column
            for column in table.columns
            if column.endswith((")", "]")) and split_unit(column)[0] == simple
        ]
    )


def find_column(table: pd.DataFrame, name: str) -> str:
    """The table's own spelling of the column that the user calls `name`."""
    found = columns_called(table, name)
    if not found:
        raise missing_column(table, repr(name), suggest(name, table.columns))
    if len(found) > 1:
        raise CanopyscaleError(
            f"{source_of(table)} has {len(found)} columns that match {name!r}: "
            f"{', '.join(found)}. Rename all but one."
        )
    return found[0]


def usual_columns(table: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """The columns that have one of the simplified `names`, with or without a unit."""
    known = set(names)
    return [column for column in table.columns if split_unit(column)[0] in known]


def usual_column(table: pd.DataFrame, names: Iterable[str], setting: str) -> str | None:
    """The one column with a usual name, if any. `setting` is how the user would choose."""
    found = usual_columns(table, names)
    if len(found) > 1:
        raise CanopyscaleError(
            f"{source_of(table)} has several columns that could be `{setting}`: "
            f"{', '.join(found)}. Set `{setting}` to the right one."
        )
    return found[0] if found else None
