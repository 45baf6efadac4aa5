import io
import re

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from canopyscale import CanopyscaleError
from canopyscale.cli.inventory import inventory
from canopyscale.reference.inventory import sampling_estimates, summarise_plots
from canopyscale.reference.inventory.summary import STAND_VARIABLES

WITH_BARK = (-9.595863, 1.889372, 0.9071631)
WITHOUT_BARK = (-9.808975, 1.918007, 0.908154)


def simulated_trees(plots=8, stems=40):
    random = np.random.default_rng(0)
    plot = np.repeat(np.arange(plots), stems)
    site = random.uniform(0.8, 1.2, plots)[plot]
    dbh = (15 * site * random.lognormal(0, 0.2, len(plot))).round(1)
    height = (33 * site * np.exp(-6 / dbh) + random.normal(0, 0.5, len(plot))).round(1)
    return pd.DataFrame({"plot": plot, "plot_area": 400, "dbh": dbh, "height": height})


def stand_variables(trees, **options):
    return summarise_plots(trees, **options).filter(STAND_VARIABLES)


def test_matches_a_plot_by_plot_calculation():
    trees = simulated_trees()
    plots = summarise_plots(trees, volume_equation=WITH_BARK)
    for plot, (_, own) in zip(plots.itertuples(), trees.groupby("plot"), strict=True):
        volumes = np.exp(WITH_BARK[0]) * own.dbh ** WITH_BARK[1] * own.height ** WITH_BARK[2]
        assert plot.stems == 1000
        assert plot.basal_area == pytest.approx(25 * sum(np.pi * own.dbh**2 / 40_000))
        assert plot.quadratic_diameter == pytest.approx(np.sqrt(np.mean(own.dbh**2)))
        assert plot.volume == pytest.approx(25 * volumes.sum())
        if len(thickest := own.nlargest(4, "dbh", keep="all")) == 4:
            assert plot.dominant_height == pytest.approx(thickest.height.mean())


@pytest.mark.parametrize(("measured", "tolerance"), [(3, 0.06), (10, 0.04)])
def test_missing_heights_follow_each_plot(measured, tolerance):
    trees = simulated_trees()
    partial = trees.assign(height=trees.height.where(trees.groupby("plot").cumcount() < measured))
    truth, found = (stand_variables(each, form_factor=0.5) for each in (trees, partial))
    pd.testing.assert_frame_equal(found, truth, rtol=tolerance)


def test_the_order_of_rows_does_not_matter():
    trees = simulated_trees().assign(dbh=lambda trees: trees.dbh.round())
    shuffled = summarise_plots(trees.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(
        shuffled.sort_values("plot", ignore_index=True), summarise_plots(trees)
    )


def test_a_brazilian_export_gives_the_same_numbers(tmp_path):
    trees = simulated_trees()
    export = pd.DataFrame(
        {
            "Nº Parcela": trees["plot"].astype(str).mask(trees["plot"].duplicated()),
            "Área da parcela (ha)": 0.04,
            "CAP (mm)": trees.dbh * np.pi * 10,
            "Altura": trees.height,
        }
    )
    text = "Inventário florestal\n\n" + export.to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "árvores.csv").write_bytes(text.encode("cp1252"))
    pd.testing.assert_frame_equal(
        stand_variables(tmp_path / "árvores.csv", form_factor=0.5),
        stand_variables(trees, form_factor=0.5),
    )


@pytest.mark.parametrize(
    "column",
    [
        {"Talhão": ["A", "A", "B", "B"]},
        {"strata": [1, 1, 2, 2]},
        {"date": ["2009-06-25", "2009-06-26", "2010-06-20", "2010-06-20"]},
    ],
)
def test_a_plot_number_used_twice_is_two_plots(column):
    plots = summarise_plots(pd.DataFrame({"plot": 1, "dbh": 20, **column}), plot_area=100)
    assert list(plots["stems"]) == [200, 200]


def test_small_trees_may_have_a_subplot():
    trees = pd.DataFrame({"plot": 1, "dbh": [40, 5], "plot_area": [1000, 50]})
    assert summarise_plots(trees)["stems"][0] == 10 + 200


@pytest.mark.parametrize(
    "columns",
    [
        {"dbh": [10, 20, 30, None], "status": ["L", "L", "D", "L"]},
        {"DAP": [10, 20, 30, 0], "obs": ["N", "N", "M", "F"]},
        {"dbh": [10, 20, 30, None], "dead": [False, False, True, False]},
    ],
)
def test_dead_trees_and_gaps_do_not_count_but_an_empty_plot_does(columns):
    plots = summarise_plots(pd.DataFrame({"plot": [1, 1, 1, 2], **columns}), plot_area=100)
    assert list(plots["stems"]) == [200, 0]
    assert list(plots["recorded_stems"]) == [300, 100]
    assert list(plots["basal_area"]) == pytest.approx([np.pi * 1.25, 0])


def test_marked_dominants_replace_the_thickest():
    trees = pd.DataFrame({"plot": 1, "dbh": [10, 20, 30], "h": [9, 19, 17], "class": [1, 7, 1]})
    assert summarise_plots(trees, plot_area=100)["dominant_height"][0] == 17
    marked = summarise_plots(trees, plot_area=100, status="class", dominant=7)
    assert marked["dominant_height"][0] == 19


def test_positions_from_a_second_table():
    trees = pd.DataFrame({"stand": ["A", "B"], "plot": 1, "dbh": 20, "plot_area": 100})
    places = pd.DataFrame({"Stand": ["B", "A"], "Plot": "01", "lon": [-45, -46], "lat": -17})
    assert list(summarise_plots(trees, locations=places)["lon"]) == [-46, -45]
    with pytest.raises(CanopyscaleError, match="lacks plot 'A / 1'"):
        summarise_plots(trees, locations=places[:1])


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"dbh": [10, -20, 30]}, {}, "row 2, column 'dbh': '-20' is not a plausible diameter"),
        ({"dbh": [0.1, 0.2, 0.3]}, {}, "not a plausible diameter in cm"),
        ({"dbh": [100, 200, 300]}, {}, "millimetres"),
        ({"height": [9, 190, 21]}, {}, "not a plausible height"),
        ({"plot": ["1", "NA", "1"]}, {}, "row 2, column 'plot': 'NA' names no plot"),
        ({"status": ["D", "N", "N"]}, {}, "may mean that the tree is dead"),
        ({"estrato": ["low", "high", "low"]}, {}, "shares a plot with another stratum"),
        ({"DAP": 20}, {}, "several columns that could be `diameter`"),
        ({}, {"plot_area": 0.04}, "m², not ha"),
        ({}, {"plot_area": None}, "Set `plot_area`"),
        ({}, {"form_factor": 0.5}, "Volume needs heights"),
        ({}, {"form_factor": 45}, "form_factor.*45"),
        ({}, {"dominant": "D"}, "has the code D"),
        ({"height": 20}, {"volume_equation": (-4.2, 1.9, 0.9)}, "natural logarithms"),
    ],
)
def test_mistakes_are_named(columns, options, message):
    trees = pd.DataFrame({"plot": 1, "dbh": [10, 20, 30], **columns})
    with pytest.raises(CanopyscaleError, match=message):
        summarise_plots(trees, **{"plot_area": 100, **options})


def test_reproduces_forestmangr_plot_summaries(shared):
    folder = shared / "data/field/forestmangr"
    lines = (folder / "published_plot_summary.txt").read_text().strip().splitlines()
    halves = ("\n".join(lines[-14:-7]), "\n".join(lines[-7:]))
    published = pd.concat([pd.read_csv(io.StringIO(half), sep=r"\s+") for half in halves], axis=1)
    plots = summarise_plots(folder / "exfm9.csv", volume_equation=WITH_BARK)
    plots["wood"] = summarise_plots(folder / "exfm9.csv", volume_equation=WITHOUT_BARK)["volume"]
    ours = ["PLOT", "mean_diameter", "quadratic_diameter", "mean_height", "dominant_height"]
    ours += ["recorded_stems", "basal_area", "volume", "wood"]
    theirs = ["PLOT", "DBH", "q", "TH_EST", "DH", "Indvha", "G_ha", "VWB_ha", "VWOB_ha"]
    np.testing.assert_allclose(plots[ours][:6].astype(float), published[theirs], rtol=5e-6)


@pytest.mark.parametrize(
    ("heading", "name", "plot_area", "hectares", "error"),
    [
        ("Simple random: exfm3", "exfm3", 3000, [46.8], 20),
        ("Simple random: exfm4", "exfm4", 3000, [46.8], 20),
        ("Simple random per stratum", "exfm2", 1000, [14.4, 16.4, 14.2], 20),
        ("Simple random: exfm5", "exfm5", None, [18], 10),
    ],
)
def test_reproduces_forestmangr_sampling(shared, heading, name, plot_area, hectares, error):
    folder = shared / "data/field/forestmangr"
    lines = (folder / "published_sampling.txt").read_text().split(heading)[1].splitlines()[2:22]
    published = np.array([re.findall(r"\d+\.\d+", line) for line in lines], float).T
    table = pd.read_csv(folder / f"{name}.csv")
    strata = table.groupby(table.get("STRATA", lambda _: 0))
    for expected, area, (_, plots) in zip(published, hectares, strata, strict=True):
        share = plots["PLOT_AREA"].iloc[0] / 10_000
        found = sampling_estimates(plots["VWB"] / share, plot_area, area, error=error)
        by_line = {
            1: found.plots,
            3: found.cv,
            6: found.plots_needed,
            8: found.standard_deviation * share,
            9: found.mean * share,
            10: found.standard_error * share,
            11: found.absolute_error * share,
            12: found.relative_error,
            13: found.total,
            17: found.lower,
            18: found.upper,
            19: found.total_lower,
            20: found.total_upper,
        }
        assert by_line == pytest.approx({line: expected[line - 1] for line in by_line}, abs=6e-5)


def test_intervals_cover_the_mean_of_a_small_population():
    random = np.random.default_rng(0)
    forest = random.normal(170, 30, 50)
    samples = (sampling_estimates(random.permutation(forest)[:25], 400, 2) for _ in range(2000))
    covered = [each.lower < forest.mean() < each.upper for each in samples]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def test_sampling_without_areas_or_variation():
    estimates = sampling_estimates([1, 3, np.nan])
    assert (estimates.plots, estimates.standard_error, estimates.total) == (
        2,
        pytest.approx(1),
        None,
    )
    assert sampling_estimates([5, 5, 5]).plots_needed == 2
    assert sampling_estimates([0, 0]).plots_needed is None
    with pytest.raises(CanopyscaleError, match="do not fit"):
        sampling_estimates([1, 2, 3], plot_area=400, total_area=0.1)


def test_the_command_writes_plots_and_spares_its_input(tmp_path):
    app = typer.Typer()
    app.command()(inventory)
    trees, plots = str(tmp_path / "trees.csv"), str(tmp_path / "plots.csv")
    simulated_trees().drop(columns="plot_area").assign(stand="=A1").to_csv(trees)
    options = [
        "--plot-area",
        "400",
        "--total-area",
        "50",
        "--volume-equation",
        *map(str, WITH_BARK),
    ]
    result = CliRunner().invoke(app, [trees, "-o", plots, *options], catch_exceptions=False)
    written = pd.read_csv(plots)
    expected = summarise_plots(simulated_trees(), volume_equation=WITH_BARK)["volume"]
    assert list(written["volume"]) == pytest.approx(list(expected))
    assert set(written["stand"]) == {"'=A1"}
    assert f"{50 * expected.mean():.2f}" in result.output
    with pytest.raises(CanopyscaleError, match="is an input"):
        CliRunner().invoke(app, [trees, "-o", trees, *options], catch_exceptions=False)
