"""Opening a table in any of the supported file formats."""

import csv
import gzip
import io
import os
import posixpath
import tempfile
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeAlias
from zipfile import BadZipFile

import geopandas as gpd
import pandas as pd
import pyarrow.parquet as pq
import pyogrio
from bs4 import UnicodeDammit
from pyogrio.errors import DataLayerError, DataSourceError

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.files import File, Source, filesystem, find_files, is_local
from canopyscale.core.tables.layout import HEADER_SEARCH_ROWS, Row, table_from_rows

MAX_TEXT_BYTES = 500 * 10**6
# In order of preference: a decimal comma can make a comma look as regular as the true separator.
_SEPARATORS = "\t;|,"
_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
_DAMAGED = (OSError, EOFError, zlib.error, csv.Error, BadZipFile, DataSourceError, DataLayerError)

TableSource: TypeAlias = Source | File | list[File] | pd.DataFrame


def read_table(file: File | str | os.PathLike[str], sheet: str | None = None) -> pd.DataFrame:
    """Read one table; a vector file or GeoParquet gives a GeoDataFrame.

    Titles, empty rows and rows of totals are left out. The cells of a text file stay text until
    `numbers` or `labels` is asked for a column, so that plot "1.10" never becomes plot "1.1".

    Parameters
    ----------
    file
        A path or URL that ends in one of `TABLE_SUFFIXES`.
    sheet
        A workbook's sheet (default: the first with a table), or a GeoPackage's layer.

    Returns
    -------
    DataFrame
        Indexed by the line or row number that the user sees, for messages to quote.
    """
    if not isinstance(file, File):
        file, *others = find_files(file, TABLE_SUFFIXES)
        if others:
            raise CanopyscaleError(f"Both {file.name} and {others[0].name} match. Name one table.")
    suffix = next(filter(file.name.lower().endswith, _READERS), None)
    if suffix is None:
        raise CanopyscaleError(
            f"{file.name} is not a kind of table that can be read. Save it as one of: "
            f"{', '.join(TABLE_SUFFIXES)}."
        )
    try:
        table = _READERS[suffix](file, sheet)
    except CanopyscaleError:
        raise
    except (*_DAMAGED, ValueError, KeyError, SyntaxError) as error:
        raise CanopyscaleError(
            f"Cannot read {file.name} as a {suffix} file: {error}. Check that it is complete and "
            "that its name ends as its format requires."
        ) from error
    if table.empty:
        raise CanopyscaleError(f"{file.name} has no rows of data. Export it again.")
    table.attrs.setdefault("source", file.name)
    return table


def read_tables(source: TableSource, sheet: str | None = None) -> list[pd.DataFrame]:
    """Every table that `source` names, or the DataFrame that it is."""
    if isinstance(source, pd.DataFrame):
        return [source if source.index.name in ("line", "row") else _numbered(source)]
    items = [source] if isinstance(source, str | os.PathLike | File) else source
    return [
        read_table(file, sheet)
        for item in items
        for file in ([item] if isinstance(item, File) else find_files(item, TABLE_SUFFIXES))
    ]


def read_single(source: TableSource, sheet: str | None = None) -> pd.DataFrame:
    tables = read_tables(source, sheet)
    if len(tables) != 1 or tables[0].empty:
        raise CanopyscaleError(f"Give one table that has rows; {len(tables)} tables were given.")
    return tables[0]


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row")).rename(columns=str)


def _content(url: str) -> io.BytesIO:
    fs, path = filesystem(url)
    return io.BytesIO(fs.cat_file(path))


def _read_text(file: File, sheet: str | None) -> pd.DataFrame:
    fs, path = filesystem(file.url)
    with fs.open(path, "rb") as raw:
        stream = gzip.open(raw) if file.name.lower().endswith(".gz") else raw  # noqa: SIM115
        content = stream.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise CanopyscaleError(
            f"{file.name} holds over {MAX_TEXT_BYTES // 10**6} MB of text. Save it as Parquet."
        )
    if not content:
        return pd.DataFrame()
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    text = io.StringIO((decoded or "").replace("\0", ""), newline=None)
    separator = _separator(list(islice(text, HEADER_SEARCH_ROWS)))
    text.seek(0)
    table = table_from_rows(_text_rows(text, separator, file.name), file.name, "line")
    table.attrs["separator"] = separator
    return table


def _separator(lines: list[str]) -> str:
    """The separator that splits the most lines into the same number of cells."""

    def agreement(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    return max(_SEPARATORS, key=agreement) if any(map(agreement, _SEPARATORS)) else ";"


def _text_rows(text: io.StringIO, separator: str, source: str) -> Iterator[Row]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        # A quote that is never closed would swallow the rows below it without a trace.
        if reader.line_num > line and any(
            "\n" in cell and cell.count(separator) >= max(2, len(cells) - 1) for cell in cells
        ):
            raise CanopyscaleError(
                f'{source}, line {line}: a quote (") opens a cell that takes in the next rows. '
                "Close or remove the quote."
            )
        if cells and not cells[0].lower().startswith(("sep=", "```")):
            yield line, cells
        line = reader.line_num + 1


def _read_workbook(file: File, sheet: str | None) -> pd.DataFrame:
    from openpyxl import load_workbook

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and validation rules
        book = load_workbook(_content(file.url), read_only=True, data_only=True)
        pages = {page.title: page for page in book.worksheets}
        if sheet is not None and sheet not in pages:
            raise CanopyscaleError(f"{file.name} has no sheet {sheet!r}. {suggest(sheet, pages)}")
        visible = [name for name, page in pages.items() if page.sheet_state == "visible"]
        for name in visible if sheet is None else [sheet]:
            pages[name].reset_dimensions()  # some programs state a wrong size
            source = f"{file.name} (sheet {name!r})"
            table = table_from_rows(enumerate(pages[name].values, 1), source, "row")
            if len(table.columns) > 1 or sheet or name == visible[-1]:  # else a cover note
                table.attrs["other_sheets"] = [other for other in visible if other != name]
                return table
    return pd.DataFrame()


def _read_parquet(file: File, sheet: str | None) -> pd.DataFrame:
    content = _content(file.url)
    has_geometry = b"geo" in (pq.read_schema(content).metadata or {})
    table = gpd.read_parquet(content) if has_geometry else pd.read_parquet(content)
    return _numbered(table.reset_index() if any(table.index.names) else table)


def _read_vector(file: File, layer: str | None) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        path = file.url if is_local(file.url) else _download(file, folder)
        layers = [name for name, _ in pyogrio.list_layers(path) if name != "layer_styles"]
        if layer is None and len(layers) > 1:
            raise CanopyscaleError(
                f"{file.name} has the layers {', '.join(layers)}. Name one with `sheet`."
            )
        if layer is not None and layer not in layers:
            raise CanopyscaleError(f"{file.name} has no layer {layer!r}. {suggest(layer, layers)}")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Measured")  # M values are of no use here
            return _numbered(pyogrio.read_dataframe(path, layer=layer or next(iter(layers), None)))


def _download(file: File, folder: str) -> str:
    """Copy a vector file, with its companions if it is a shapefile, to where GDAL can read it."""
    fs, path = filesystem(file.url)
    stem, suffix = posixpath.splitext(path)[0], posixpath.splitext(file.name)[1]
    copy = os.path.join(folder, "table")
    fs.get_file(path, copy + suffix)
    for part in _SHAPEFILE_PARTS if suffix.lower() == ".shp" else ():
        if fs.exists(stem + part):
            fs.get_file(stem + part, copy + part)
    return copy + suffix


_READERS: dict[str, Callable[[File, str | None], pd.DataFrame]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz"], _read_text),
    **dict.fromkeys([".xlsx", ".xlsm"], _read_workbook),
    **dict.fromkeys([".parquet", ".geoparquet"], _read_parquet),
    **dict.fromkeys([".gpkg", ".shp", ".geojson", ".fgb"], _read_vector),
}
TABLE_SUFFIXES = tuple(_READERS)
# Read only when named, because in a folder they are seldom tables.
_READERS |= dict.fromkeys([".json", ".kml", ".zip"], _read_vector)
