"""Reading a column as numbers, labels or dates.

A cell such as 1.234 is a fraction in one country and over a thousand in another. It follows the
cells of its column that can be read only one way, or failing those the table's other columns.
When nothing settles it, it is refused.
"""

from datetime import date

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from canopyscale.core.tables.columns import cell_error, find_column

MISSING = {
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "<null>", "missing"),
    *("nodata", "nd", "n/d", "n.d.", "#n/d", "s/d", "-", "--", "---", "\u2013", "\u2014", ".", "?"),
}
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER_WITH = {
    mark: rf"[-+]?((\d+|[1-9]\d?\d?([{other} ']\d\d\d)+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?"
    for mark, other in _OTHER_MARK.items()
}
_EVIDENCE_ROWS = 2000
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y%m%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y"),
    *("%d-%b-%Y", "%d-%b-%y", "%d-%B-%Y"),
)


def numbers(table: pd.DataFrame, name: str) -> pd.Series:
    """The column called `name` as float64, with NaN where a value is missing.

    Examples
    --------
    >>> numbers(pd.DataFrame({"Área": ["1.204,5", "n/a", "2.000"]}), "area").tolist()
    [1204.5, nan, 2000.0]
    """
    column = find_column(table, name)
    cells = table[column]
    if is_numeric_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
    else:
        stored = _is_stored_number(cells)
        values = np.full(len(cells), np.nan)
        values[stored] = cells[stored].to_numpy(float)
        values[~stored] = _parse(table, column, _tidied(cells[~stored]))
    if np.isinf(values).any():
        row = table.index[np.isinf(values).argmax()]
        raise cell_error(table, row, column, "is infinite. Correct it or leave the cell empty.")
    return pd.Series(values, index=table.index, name=name)


def labels(table: pd.DataFrame, name: str) -> pd.Series:
    """The column called `name` as trimmed text, missing where a cell is empty."""
    text = table[find_column(table, name)].astype("string[pyarrow]").str.strip()
    text = text.str.replace(r"^(\d+)[.,]0$", r"\1", regex=True)
    text = text if _is_ascii(text) else text.str.normalize("NFC")
    return text.mask(text == "").rename(name)


def date_readings(table: pd.DataFrame, name: str) -> list[pd.Series]:
    """The ways to read a whole column as dates: none, one, or two if day and month may swap."""
    text = labels(table, name).str.replace(r"[T ]\d+:.*", "", regex=True)
    text = text.mask(text.str.lower().isin(MISSING)).str.replace(r"[/. ]", "-", regex=True)
    known = text.dropna()
    if known.empty:
        return []
    if known.str.fullmatch(r"(19|20)\d\d").all():
        return [pd.to_datetime(text, format="%Y")]
    if known.str.fullmatch(r"\d{5}").all():  # a spreadsheet's day numbers
        return [pd.Timestamp("1899-12-30") + pd.to_timedelta(text.astype("Int64"), unit="D")]
    readings = (pd.to_datetime(text, format=layout, errors="coerce") for layout in _DATE_FORMATS)
    return [reading for reading in readings if reading.count() == len(known)]


def period_of(table: pd.DataFrame, name: str) -> tuple[date, date] | None:
    """The first and last day of a column of dates; whole years when it says no more for sure."""
    spans = {(days.min().date(), days.max().date()) for days in date_readings(table, name)}
    if not spans:
        return None
    first, last = min(spans)[0], max(end for _, end in spans)
    if len(spans) > 1 or (first.month, first.day, last.month, last.day) == (1, 1, 1, 1):
        return date(first.year, 1, 1), date(last.year, 12, 31)
    return first, last


def _is_stored_number(cells: pd.Series) -> np.ndarray:
    """Which cells a workbook holds as numbers, so that their spelling is not in question."""
    if cells.dtype != object:
        return np.zeros(len(cells), bool)
    return np.array([isinstance(cell, int | float | np.number) for cell in cells], bool)


def _is_ascii(text: pd.Series) -> bool:
    return not text.str.contains(r"[^ -~]").any()


def _tidied(cells: pd.Series) -> pd.Series:
    text = cells.astype("string[pyarrow]").fillna("")
    if not _is_ascii(text):  # no-break spaces, wide digits, the true minus sign
        text = text.str.normalize("NFKC").str.replace("\u2212", "-")
    text = text.str.strip().str.lower()
    return text.mask(text.isin(MISSING), "")


def _fits(text: pd.Series) -> dict[str, np.ndarray]:
    """For each decimal mark, the cells that are numbers if that is the mark."""
    return {
        mark: text.str.fullmatch(pattern).to_numpy(bool) for mark, pattern in _NUMBER_WITH.items()
    }


def _proven_marks(fits: dict[str, np.ndarray]) -> set[str]:
    return {mark for mark, other in _OTHER_MARK.items() if (fits[mark] & ~fits[other]).any()}


def _parse(table: pd.DataFrame, column: str, text: pd.Series) -> np.ndarray:
    fits = _fits(text)
    invalid = ~(fits["."] | fits[","]) & (text != "").to_numpy(bool)
    if invalid.any():
        problem = "is not a number. Correct it or leave the cell empty."
        raise cell_error(table, text.index[invalid.argmax()], column, problem)

    has_comma_mark = fits[","] & ~fits["."]
    doubtful = fits["."] & fits[","] & text.str.contains("[.,]").to_numpy(bool)
    if doubtful.any():
        marks = _proven_marks(fits) or _marks_of_table(table, text[doubtful])
        if len(marks) != 1:
            row, cell = next(iter(text[doubtful].items()))
            problem = (
                f"could be a fraction or {cell.replace('.', '').replace(',', '')}. Use one decimal "
                f"mark and no thousands separator, and write a fraction like this one as {cell}0."
            )
            raise cell_error(table, row, column, problem)
        has_comma_mark |= doubtful & (marks == {","})

    if has_comma_mark.any():
        swapped = text.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
        text = text.mask(has_comma_mark, swapped)
    plain = text.str.replace("[, ']", "", regex=True).mask(text == "")
    return plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def _marks_of_table(table: pd.DataFrame, doubtful: pd.Series) -> set[str]:
    """The decimal marks that the table's columns of numbers prove to be in use."""
    marks: set[str] = set()
    for _, cells in table.head(_EVIDENCE_ROWS).select_dtypes(["object", "string"]).items():
        text = _tidied(cells[~_is_stored_number(cells)])
        fits = _fits(text[text != ""])
        if (fits["."] | fits[","]).all():
            marks |= _proven_marks(fits)
    # Where the comma is the decimal mark, programs separate cells with something else.
    if not marks and table.attrs.get("separator") == "," and not doubtful.str.contains(",").any():
        return {"."}
    return marks
