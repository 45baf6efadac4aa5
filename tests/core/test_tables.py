import gzip
from datetime import date

import fsspec
import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canopyscale import CanopyscaleError
from canopyscale.core.tables import formats, labels, numbers, read_table
from canopyscale.core.tables.values import period_of

CLEAN = "talhão,área,volume\nIpê,1.5,1204.25\nSão João,2,\n"
SAVED_AS = {
    "clean": CLEAN.encode(),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "brazilian excel": (
        "Inventário, 2009;;\r\n;;\r\nTALHÃO;Área (ha);Volume \r\nIpê;1,5;1.204,25\r\n;;\r\n"
        "São João;2;#N/D\r\nTotal;3,5;1.204,25\r\n"
    ).encode("cp1252"),
    "sep line": "sep=;\ntalhao;area;volume\nIpê;1,5;1\xa0204,25\nSão João;2;NA\n".encode(),
    "units and a short row": (
        'talhão, área, volume\n,ha,m³/ha\n Ipê , 1.5, "1,204.25"\nSão João,2\nMédia,1.75,\n'
    ).encode(),
    "joined files": (CLEAN + "talhão,área,volume\n-,-,-\n").encode(),
}


def saved(folder, content, name="plots.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def assert_is_the_clean_table(table):
    assert list(labels(table, "talhão")) == ["Ipê", "São João"]
    assert list(numbers(table, "área")) == [1.5, 2]
    np.testing.assert_array_equal(numbers(table, "volume"), [1204.25, np.nan])


@pytest.mark.parametrize("way", SAVED_AS)
def test_text_files_as_people_save_them(tmp_path, way):
    assert_is_the_clean_table(read_table(saved(tmp_path, SAVED_AS[way])))


def test_gzip_and_capital_suffix(tmp_path):
    path = saved(tmp_path, gzip.compress(CLEAN.encode()), "PLOTS.CSV.GZ")
    assert_is_the_clean_table(read_table(path))


def test_workbook_with_a_cover_sheet_a_title_and_numbers_typed_as_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Plots")
    for row in (
        ["Title"],
        [],
        ["talhão", "área", "volume"],
        ["Ipê", "1,5", 1204.25],
        ["São João", 2],
    ):
        sheet.append(row)
    book.save(tmp_path / "plots.xlsx")
    table = read_table(tmp_path / "plots.xlsx")
    assert_is_the_clean_table(table)
    assert list(table.index) == [4, 5]
    with pytest.raises(CanopyscaleError, match="Did you mean 'Plots'"):
        read_table(tmp_path / "plots.xlsx", sheet="plot")


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "parquet"])
def test_vector_formats_on_disk_and_behind_a_url(tmp_path, suffix):
    plots = gpd.GeoDataFrame(
        pd.read_csv(saved(tmp_path, CLEAN)), geometry=gpd.points_from_xy([1, 2], [3, 4]), crs=4674
    )
    path = tmp_path / f"plots.{suffix}"
    plots.to_parquet(path) if suffix == "parquet" else plots.to_file(path)
    for part in tmp_path.iterdir():
        fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/{part.name}", part.read_bytes())
    for source in (path, f"memory://{tmp_path.name}/{path.name}"):
        table = read_table(source)
        assert_is_the_clean_table(table)
        assert table.crs.to_epsg() == 4674


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v,w\n1.234,1\n", [1.234]),
        ("v;w\n1.234;0,5\n", [1234]),
        ("v;w\n1.234;0.5\n", [1.234]),
        ('v,w\n1.234,"0,5"\n', [1234]),
        ("v;w\n1,234;1\n0,812;1\n", [1.234, 0.812]),
        ("v;w\n12,5;1\n13.5;1\n\u22121E-2;1\n+.5;1\n7.;1\n", [12.5, 13.5, -0.01, 0.5, 7]),
    ],
)
def test_the_decimal_mark_follows_the_evidence(tmp_path, text, expected):
    assert list(numbers(read_table(saved(tmp_path, text)), "v")) == expected


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_survive_any_local_spelling(values, marks):
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    assert list(numbers(pd.DataFrame({"v": cells}), "v")) == [round(v, 2) for v in values]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v;w\n\n7;1\n1.234;1\n", r"line 4, column 'v': '1.234' could be a fraction or 1234"),
        ("v,w\n1,1\n#DIV/0!,2\n", r"line 3, column 'v': '#DIV/0!' is not a number"),
        ("v,w\n1,1\n1e999,2\n", r"line 3, column 'v': '1e999' is infinite"),
        ("v,w\n1,1\n12,5,2\n", "line 3: there are 3 cells"),
        ('v,w\n1,"big\n2,a\n3,b\n', "line 2: a quote"),
        ("v,w,v\n1,2,3\n", "2 columns that match 'v'"),
        ("v,w\n", "no rows of data"),
        ("", "no rows of data"),
    ],
)
def test_doubtful_files_are_refused_with_the_place(tmp_path, text, message):
    with pytest.raises(CanopyscaleError, match=message):
        numbers(read_table(saved(tmp_path, text)), "v")


@pytest.mark.parametrize("name", ["a.xlsx", "a.gpkg", "a.parquet", "a.csv.gz", "a.xls"])
def test_a_file_that_is_not_what_its_name_says_is_named(tmp_path, name):
    with pytest.raises(CanopyscaleError, match=name):
        read_table(saved(tmp_path, "not a table", name))


def test_the_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(CanopyscaleError, match="Save it as Parquet"):
        read_table(saved(tmp_path, gzip.compress(b"1,2\n" * 1000), "a.csv.gz"))


def test_labels_keep_their_spelling(tmp_path):
    table = read_table(saved(tmp_path, "plot,v\n1.1,1\n1.10,1\n007,1\nNA,1\nMédia,1\n"))
    assert list(labels(table, "plot")) == ["1.1", "1.10", "007", "NA", "Média"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["25/06/2009", "2/7/2009"], (date(2009, 6, 25), date(2009, 7, 2))),
        (["39989", ""], (date(2009, 6, 25), date(2009, 6, 25))),
        (["01/02/2009"], (date(2009, 1, 1), date(2009, 12, 31))),
        (["2008", "2009"], (date(2008, 1, 1), date(2009, 12, 31))),
        (["dry season"], None),
    ],
)
def test_a_period_claims_no_more_than_the_dates_say(cells, expected):
    assert period_of(pd.DataFrame({"date": cells}), "date") == expected
