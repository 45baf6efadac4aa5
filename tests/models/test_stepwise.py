import json

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from canopyscale import CanopyscaleError, StepwiseRegressor


def collinear(rows, count, seed):
    random = np.random.default_rng(seed)
    causes = random.normal(size=(rows, 4))
    features = causes @ random.normal(size=(4, count)) + 0.2 * random.normal(size=(rows, count))
    return features, causes @ [3, -2, 1, 0] + random.normal(size=rows)


def eliminate_by_refitting(features, target):
    def aic(columns):
        design = np.column_stack([np.ones(len(target)), features[:, columns]])
        residuals = target - design @ np.linalg.lstsq(design, target)[0]
        return len(target) * np.log(np.mean(residuals**2)) + 2 * design.shape[1]

    kept = list(range(features.shape[1]))
    while True:
        best = min([kept, *([c for c in kept if c != gone] for gone in kept)], key=aic)
        if best == kept:
            return kept
        kept = best


def test_passes_the_scikit_learn_checks():
    check_estimator(StepwiseRegressor(), on_skip=None)


def test_matches_r(shared):
    table = pd.read_csv(shared / "answers/stepwise/input.csv")
    expected = json.loads((shared / "answers/stepwise/expected.json").read_text())
    model = StepwiseRegressor(max_vif=None).fit(table.iloc[:, 1:], table.iloc[:, 0])
    found = model.coefficient_table().set_index("term")

    assert model.selected_ == expected["kept"]
    assert model.dropped_ == expected["dropped_in_order"]
    assert model.aic_path_ == pytest.approx(expected["aic_path"], rel=1e-10)
    for column, key in [
        ("estimate", "coefficients"),
        ("std_error", "std_errors"),
        ("p_value", "p_values"),
        ("vif", "vif_kept"),
    ]:
        assert found[column].dropna().to_dict() == pytest.approx(expected[key], rel=1e-8)
    assert [model.r2_, model.adjusted_r2_, model.residual_error_, model.residual_df_] == (
        pytest.approx([expected[key] for key in ("r2", "adj_r2", "residual_se", "df_residual")])
    )


@pytest.mark.parametrize("seed", range(5))
def test_selects_what_refitting_selects(seed):
    features, target = collinear(40, 12, seed)
    model = StepwiseRegressor(max_vif=None).fit(features, target)
    assert list(np.flatnonzero(model.support_)) == eliminate_by_refitting(features, target)


def test_limits_collinearity_and_still_predicts():
    features, target = collinear(1000, 120, 0)
    model = StepwiseRegressor().fit(features[:500], target[:500])
    vif = np.diag(np.linalg.inv(np.corrcoef(features[:500, model.support_].T)))
    assert model.vif_ == pytest.approx(vif)
    assert vif.max() <= 10
    assert model.score(features[500:], target[500:]) > 0.9


def test_finds_the_signal_among_more_features_than_rows():
    random = np.random.default_rng(0)
    features = random.normal(size=(30, 200))
    target = 4 * features[:, 150] - 3 * features[:, 7] + 0.3 * random.normal(size=30)
    assert StepwiseRegressor().fit(features, target).selected_ == ["x7", "x150"]


def test_ignores_constant_and_repeated_features():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 50))
    features = pd.DataFrame({"flat": 0.1, "a": a, "b": b, "sum": a + b, "noise": noise})
    model = StepwiseRegressor(max_vif=None).fit(features, 1 + 2 * a - b)
    assert model.selected_ == ["a", "b"]
    assert [model.intercept_, *model.coef_] == pytest.approx([1, 2, -1])


def test_a_constant_target_needs_no_feature():
    features, _ = collinear(20, 5, 0)
    model = StepwiseRegressor().fit(features, np.full(20, 0.7))
    assert model.selected_ == []
    assert model.predict(features) == pytest.approx(0.7)


def test_refuses_an_impossible_limit():
    with pytest.raises(CanopyscaleError, match=r"max_vif is 0\.5"):
        StepwiseRegressor(max_vif=0.5).fit(*collinear(20, 5, 0))
