import dataclasses
import datetime
import re
import shutil

import geopandas as gpd
import matplotlib
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import stats

from canopyscale import CanopyscaleError
from canopyscale.core.folder import Folder
from canopyscale.report.inventory import Inventory
from canopyscale.report.results import Results
from canopyscale.report.stage import write_report
from tests.report.pages import AWKWARD, Page, as_numbers, run_table


def rewritten(output, tmp_path, change=lambda facts: facts):
    """The report of a copy of the study, with other facts."""
    copy = shutil.copytree(output, tmp_path / "copy")
    write_report(Folder(str(copy)), change(Results.open(copy).facts))
    return Page(copy)


def test_the_headline_quotes_auto_and_the_random_split(transects):
    scores = pd.read_csv(transects / "scores.csv").query("model == 'auto'")
    honest, random = scores["rmse"]
    page = Page(transects)
    assert page.sections == ["Summary", "Map", "Accuracy", "Models", "Experiment", "Inputs"]
    lead = page.soup.select_one(".lead").text
    assert float(re.search(r"about ([\d.]+\d)", lead)[1]) == pytest.approx(honest, rel=0.005)
    assert f"understating the error by {1 - random / honest:.0%}" in page.text


def test_every_candidate_is_listed(plantation):
    scores = pd.read_csv(plantation / "scores.csv")
    scores = scores.query("target == 'basal_area' and split == 'systematic'")
    shown = Page(plantation).table("Every candidate")
    assert {"auto", "mean only", "kriging only", "linear", "forest"} == set(shown["Model"])
    np.testing.assert_allclose(
        np.sort(as_numbers(shown["RMSE"])), np.sort(scores["rmse"]), atol=0.006
    )


@pytest.mark.parametrize(
    ("study", "paper", "items"),
    [
        ("transects", "Amazon", ["Table 1", "Table 2", *(f"Figure {n}" for n in range(3, 10))]),
        ("plantation", "Eucalyptus", [f"Table {n}" for n in range(3, 10)]),
        ("plantation", "Eucalyptus", ["Figure 2", "Figure 3", "Figure 4", "Figures 5 to 7"]),
    ],
)
def test_the_papers_tables_and_figures_are_shown_and_stored(request, study, paper, items):
    output = request.getfixturevalue(study)
    page = Page(output)
    assert [item for item in items if f"After {item} of the {paper} paper" not in page.text] == []
    stored = [code.text.split(", ")[0] for code in page.soup.select(".source code")]
    assert len(stored) > len(items)
    assert [path for path in stored if not (output / path).exists()] == []


def test_the_inventory_equals_the_textbook_estimate(plantation, inputs):
    values = pd.read_csv(inputs / "plots.csv")["basal_area"]
    hectares = gpd.read_file(inputs / "stands.gpkg").area.sum() / 1e4
    error = values.sem() * np.sqrt(1 - len(values) * 0.04 / hectares)
    expected = np.array(stats.t.interval(0.95, len(values) - 1, values.mean(), error))
    estimates = pd.read_csv(plantation / "report/inventory.csv").iloc[0]
    np.testing.assert_allclose(
        estimates[["total_lower", "total_upper"]].astype(float), expected * hectares
    )

    totals = pd.read_csv(plantation / "report/totals.csv").query("target == 'basal_area'")
    zones = pd.read_csv(plantation / "zones.csv").query("target == 'basal_area' and selected")
    selected = totals[totals["selected"]].iloc[0]
    assert selected["total"] == pytest.approx(zones["total"].sum(), rel=1e-4)
    assert selected["inside"] == (expected[0] <= selected["mean"] <= expected[1])
    assert selected["inventory_upper"] == pytest.approx(expected[1] * selected["covered_ha"])


def test_a_total_beyond_the_inventorys_interval_is_called_outside(plantation, inputs, tmp_path):
    copy = shutil.copytree(plantation, tmp_path / "copy")
    stands = gpd.read_file(inputs / "stands.gpkg")
    places = [*stands.representative_point()[:3], shapely.Point(stands.total_bounds[:2] - 500)]
    values = {"basal_area": [50, 51, 52, 0], AWKWARD: [0, 200, 400, 0]}
    plots = gpd.GeoDataFrame(values, geometry=places, crs=stands.crs)
    inventory = Inventory(plots, 400, str(inputs / "stands.gpkg"))
    write_report(Folder(str(copy)), Results.open(copy).facts, inventory)
    assert pd.read_csv(copy / "report/inventory.csv")["mean"].tolist() == [51, 200]
    shown = Page(copy).table("The maps against the inventory")
    assert set(zip(shown["Target"], shown["Inside"], strict=True)) == {
        ("basal_area", "no"),
        (AWKWARD, "yes"),
    }


@pytest.mark.parametrize("study", ["plantation", "transects", "unlocated"])
def test_names_stay_text_and_nothing_is_fetched_or_given_away(request, study, inputs):
    page = Page(request.getfixturevalue(study))
    assert AWKWARD in page.text
    assert not page.soup(["i", "script"])
    links = [tag.get("src") or tag["href"] for tag in page.soup.select("[src], [href]")]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert str(inputs.parent) not in page.html
    assert "nan" not in page.text.split()


def test_the_page_depends_on_the_results_alone(transects, tmp_path):
    """Here it is drawn on threads, in another folder, under a user's Matplotlib settings."""
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "figure.autolayout": True}):
        is_same = rewritten(transects, tmp_path).html == Page(transects).html
        assert matplotlib.rcParams["font.size"] == 30
    assert is_same


def test_the_title_and_units_are_the_users(plantation):
    page = Page(plantation)
    assert page.soup.h1.text == AWKWARD
    without, labelled = (lead.text for lead in page.soup.select(".lead"))
    assert "/ha" not in without
    assert labelled.endswith("$\\x$/ha.")


def test_a_unit_for_no_target_is_refused(run, plantation):
    with pytest.raises(CanopyscaleError, match="Did you mean 'basal_area'"):
        run(model={"from": str(plantation / "models/basal_area")}, report={"units": {"basal": "m"}})


def test_many_targets_get_a_row_each(run, tmp_path, monkeypatch):
    monkeypatch.setattr("canopyscale.report.page._MOST_DETAILED_TARGETS", 1)
    values = np.random.default_rng(0).normal(size=(12, 4))
    page = Page(run_table(run, tmp_path, pd.DataFrame(values, columns=[*"abcd"]), ["a"]))
    assert page.table("All targets")["Target"].tolist() == ["b", "c", "d"]
    assert page.titles.count("Every candidate") == 1


def test_imagery_alone(run):
    page = Page(run())
    assert page.sections == ["Summary", "Inputs"]
    assert "no map" in page.text


def test_a_saved_model_claims_no_accuracy(run, plantation):
    page = Page(run(model={"from": str(plantation / "models/basal_area")}))
    assert page.sections == ["Summary", "Map", "Inputs"]
    assert "Its accuracy here is not known" in page.text
    assert "RMSE" not in page.text


def test_a_table_without_coordinates_admits_its_random_split(unlocated):
    page = Page(unlocated)
    assert page.sections == ["Summary", "Accuracy", "Models", "Plots", "Inputs"]
    assert "They were held out at random" in page.text
    assert "Error by distance" not in page.titles


def test_three_plots_and_a_constant_target(run, tmp_path):
    columns = {"x": [0, 90, 300], "y": [0, 0, 0], "a": [1, 2, 4], "tiny": [1e-6, 3e-6, 2e-6]}
    page = Page(run_table(run, tmp_path, pd.DataFrame(columns | {"flat": 0.0}), ["a"]))
    assert "Where the samples are" in page.titles
    assert "With only 3 held-out samples" in page.text
    assert "How often the intervals hold" not in page.titles
    assert "nan" not in page.text.split()


def test_skipped_scenes_and_distant_dates_reach_the_summary(unlocated, plantation, tmp_path):
    def change(facts):
        imagery = Results.open(plantation).facts.imagery[0]
        skipped = tuple(f"scene_{number:04}" for number in range(5000))
        day = imagery.period[1] + datetime.timedelta(1096)
        return dataclasses.replace(
            facts,
            imagery=(dataclasses.replace(imagery, skipped=skipped),),
            reference=dataclasses.replace(facts.reference, period=(day, day), dropped={"wet": 20}),
        )

    page = rewritten(unlocated, tmp_path, change)
    summary = page.soup.section.text
    assert "5,000 unreadable scenes" in summary
    assert "3.0 years after the imagery" in summary
    assert "scene_0199 and 4,800 more" in page.text
    assert page.table("What became of the reference")["Share"].tolist() == ["75.0%", "25.0%"]


def test_many_zones_leave_the_page_small(run, plantation, inputs, tmp_path):
    stands = gpd.read_file(inputs / "stands.gpkg")
    west, south = stands.total_bounds[:2]
    x, y = (np.mgrid[:20, :20].reshape(2, -1).T * 50 + (west, south)).T
    names = {"name": [f"{number:03}" for number in range(400)]}
    zones = gpd.GeoDataFrame(names, geometry=shapely.box(x, y, x + 50, y + 50), crs=stands.crs)
    zones.to_file(path := tmp_path / "zones.gpkg")
    output = run(model={"from": str(plantation / "models/basal_area")}, map={"zones": str(path)})
    shown = Page(output).table("Predicted basal_area by zone")
    assert len(shown) == 41
    assert set(shown["Zone"][:-1]) < set(names["name"])
    assert shown.iloc[-1][["Zone", "Area (ha)"]].tolist() == ["All 400 zones", "100.000"]
