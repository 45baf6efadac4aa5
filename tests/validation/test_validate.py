import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import (
    GroupKFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    ShuffleSplit,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import canopyscale as cs
from benchmarks.tables import FEATURES, simulate_cells
from canopyscale.validation.scores import score

SAMPLES = simulate_cells(60, seed=0).sample(400, random_state=0)
SAMPLES["strip"] = (SAMPLES["x"] // 300).astype(int).astype(str)


def test_score():
    assert score([1, 2, 3], [2, 3, 7]) == pytest.approx(
        {"n": 3, "rmse": 6**0.5, "mae": 2, "me": 2, "r2": -8}
    )
    assert np.isnan(score([0.1] * 3, [0.1] * 3)["r2"])


def test_scores_are_those_of_scikit_learns_pooled_predictions():
    model, folds = Ridge(), PredefinedSplit(SAMPLES["strip"].astype(int))
    predicted = cross_val_predict(model, SAMPLES[FEATURES], SAMPLES["height"], cv=folds)
    for given in "strip", SAMPLES["strip"]:
        scores = cs.validate(model, SAMPLES, folds=given)
        assert list(scores["split"]) == ["given", "random"]
        assert scores["rmse"][0] == pytest.approx(score(SAMPLES["height"], predicted)["rmse"])
    assert (
        " ".join(scores) == "imagery target model kriging split n rmse mae me r2 coverage selected"
    )
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize(
    ("table", "split"),
    [
        (SAMPLES, "blocks"),
        (SAMPLES.assign(group=None), "blocks"),
        (SAMPLES.assign(group=SAMPLES["strip"]), "groups"),
        (SAMPLES.assign(group=SAMPLES["x"] > 900), "blocks"),
        (
            SAMPLES.assign(lon=SAMPLES.x / 1e5, lat=SAMPLES.y / 1e5).drop(columns=["x", "y"]),
            "blocks",
        ),
        (SAMPLES.drop(columns=["x", "y"]), "random"),
    ],
)
def test_the_automatic_split(table, split):
    assert cs.validate(Ridge(), table)["split"][0] == split


@pytest.mark.parametrize(
    "options",
    [
        {"split": "blocks", "block_size": 600},
        {"split": "buffered", "buffer": 100},
        {"folds": "strip"},
    ],
)
def test_spatial_splits_expose_a_model_that_only_interpolates(options):
    scores = cs.validate(KNeighborsRegressor(3), SAMPLES, predictors=["x", "y"], **options)
    assert scores["rmse"][0] > 1.1 * scores["rmse"][1]


def test_splitters_pipelines_and_gaps():
    table = SAMPLES.assign(group=SAMPLES["strip"], soil=np.where(SAMPLES["a"] > 0, "clay", "sand"))
    table.iloc[:3, table.columns.get_indexer(["b"])] = [[np.nan], [np.inf], [1]]
    table.iloc[2, table.columns.get_loc("height")] = np.nan
    columns = make_column_transformer((OneHotEncoder(), ["soil"]), remainder="passthrough")
    model = make_pipeline(columns, Ridge())
    for split in GroupKFold(3), LeaveOneGroupOut(), "knndm":
        scores = cs.validate(model, table, predictors=["soil", "b"], split=split, interval=0.8)
        assert list(scores["n"]) == [397, 397]
        assert scores["coverage"].between(0.7, 0.9).all()


def test_several_models_meet_the_baselines():
    scores = cs.validate({"line": LinearRegression(), "again": "linear"}, SAMPLES, kriging="auto")
    assert set(scores["model"]) == {"mean", "line", "again", "auto"}
    assert len(scores[scores["selected"]]) == 2


def test_the_cluster_gives_the_same_scores(request):
    arguments = cs.ForestRegressor(10), SAMPLES
    on_threads = cs.validate(*arguments, kriging="auto", interval=0.9)
    request.getfixturevalue("client")
    pd.testing.assert_frame_equal(on_threads, cs.validate(*arguments, kriging="auto", interval=0.9))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "heigth"}, "Did you mean 'height'"),
        ({"target": "strip"}, "not numeric"),
        ({"predictors": ["a", "height"]}, "not the target"),
        ({"predictors": ["soil"]}, "no column 'soil'"),
        ({"split": "block"}, "split"),
        ({"split": "groups"}, "needs a group"),
        ({"split": "given"}, "each sample's fold"),
        ({"split": "buffered"}, "needs `buffer`"),
        ({"split": ShuffleSplit(test_size=0.5)}, "more than once"),
        ({"split": 5}, "`split` is 5"),
        ({"folds": 1}, "out of range"),
        ({"folds": [1, 2]}, "each of the 400 rows"),
        ({"folds": "epsg"}, r"1 fold\(s\)"),
        ({"interval": 90}, "between 0 and 1"),
        ({"model": Ridge}, "Give a scikit-learn regressor"),
        ({"model": "forrest"}, "Did you mean 'forest'"),
        ({"samples": SAMPLES[:2]}, "at least 3"),
        ({"samples": SAMPLES[["a", "height"]], "kriging": "simple"}, "needs coordinates"),
    ],
)
def test_mistakes_get_a_clear_message(options, message):
    with pytest.raises(cs.CanopyscaleError, match=message):
        cs.validate(**{"model": Ridge(), "samples": SAMPLES, **options})
