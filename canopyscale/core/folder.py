"""A folder of results, on disk or behind any fsspec URL. Every write is all or nothing."""

import io
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from canopyscale.core.errors import require_known_format
from canopyscale.core.files import filesystem, is_local, overlapped
from canopyscale.core.version import FORMAT_VERSION

_FORMAT_KEY = b"canopyscale_format"


@dataclass(frozen=True)
class Folder:
    """Reads and writes by relative path. It is only a URL, so it travels to workers for free."""

    root: str

    def __truediv__(self, path: str) -> "Folder":
        return Folder(self.url(path))

    def url(self, path: str) -> str:
        return f"{self.root.rstrip('/')}/{path}"

    def exists(self, path: str) -> bool:
        fs, inner = filesystem(self.url(path))
        return bool(fs.exists(inner))

    def names(self) -> list[str]:
        """The relative paths of all files in the folder, at any depth."""
        fs, inner = filesystem(self.root)
        return [found.removeprefix(f"{inner}/") for found in fs.find(inner)]

    def remove(self, path: str) -> None:
        """Remove a file or a whole folder, if it is there."""
        fs, inner = filesystem(self.url(path))
        with suppress(FileNotFoundError):
            if fs.isdir(inner):
                fs.rm(inner, recursive=True)
            else:
                fs.rm_file(inner)

    def read_bytes(self, path: str) -> bytes:
        fs, inner = filesystem(self.url(path))
        return fs.cat_file(inner)

    def write_bytes(self, path: str, content: bytes) -> None:
        if is_local(self.root):
            with self._writing(path) as file:
                file.write(content)
        else:  # one request, where an upload that is committed afterwards takes three
            fs, inner = filesystem(self.url(path))
            fs.pipe_file(inner, content)

    def upload(self, local_path: str, path: str) -> None:
        """Copy in a file that may be larger than memory."""
        with open(local_path, "rb") as source, self._writing(path) as file:
            shutil.copyfileobj(source, file)

    def read_json(self, path: str) -> Any:
        return json.loads(self.read_bytes(path))

    def write_json(self, path: str, value: Any, indent: int | None = 1) -> None:
        self.write_bytes(path, json.dumps(value, indent=indent, default=_plain).encode())

    def read_table(
        self, path: str, columns: list[str] | None = None, filters: Any = None
    ) -> pd.DataFrame:
        content = pa.BufferReader(self.read_bytes(path))
        table = pq.read_table(content, columns=columns, filters=filters)
        require_known_format(int((table.schema.metadata or {}).get(_FORMAT_KEY, 1)), self.url(path))
        return table.to_pandas()

    def read_tables(self, paths: Iterable[str]) -> list[pd.DataFrame]:
        return overlapped(self.read_table, paths, self.root)

    def write_table(self, path: str, frame: pd.DataFrame) -> None:
        """Store a table as Parquet, stamped with the format version."""
        table = pa.Table.from_pandas(frame, preserve_index=False)
        stamp = {**table.schema.metadata, _FORMAT_KEY: str(FORMAT_VERSION)}
        with self._writing(path) as file:
            pq.write_table(table.replace_schema_metadata(stamp), file, compression="zstd")

    def write_csv(self, path: str, frame: pd.DataFrame) -> None:
        self.write_bytes(path, csv_text(frame).encode())

    @contextmanager
    def _writing(self, path: str) -> Iterator[IO[bytes]]:
        fs, inner = filesystem(self.url(path))
        if not is_local(self.root):  # an object appears only once its upload is committed
            with fs.open(inner, "wb", autocommit=False) as file:
                yield file
            file.commit()
            return
        folder, name = os.path.split(inner)
        draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.partial")
        try:
            with fs.open(draft, "wb") as file:
                yield file
            os.replace(draft, inner)
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft)


def csv_text(frame: pd.DataFrame) -> str:
    """The table as CSV in which no text is taken for a formula by a spreadsheet."""
    inert = frame.rename(columns=_inert)
    for name in inert.select_dtypes(exclude=["number", "bool"]):
        inert[name] = inert[name].astype(object).map(_inert)
    text = io.StringIO()
    inert.to_csv(text, index=False, lineterminator="\n")
    return text.getvalue()


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def safe_name(name: str) -> str:
    """A user's name as one path component: other characters than letters and digits are escaped.

    >>> safe_name("altura_média"), safe_name("../m3/ha")
    ('altura_média', '~2e~2e~2fm3~2fha')
    """
    return "".join(c if c.isalnum() or c in "_-" else f"~{ord(c):02x}" for c in name)
