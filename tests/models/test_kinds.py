import numpy as np
import pytest
import skops.io
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_friedman1
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from canopyscale import CanopyscaleError
from canopyscale.core.folder import Folder
from canopyscale.models.kinds import KINDS
from canopyscale.models.recipe import Recipe, Rows
from canopyscale.models.residual_kriging import ResidualKriging
from canopyscale.models.scaled import NeuralRegressor, SupportVectorRegressor
from canopyscale.models.settings import ModelSettings
from canopyscale.models.storage import read_estimator, write_estimator
from canopyscale.spatial.variogram import Variogram

X, Y = make_friedman1(150, noise=1.0, random_state=0)
ROWS = Rows(X * 1000, Y, None)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [SupportVectorRegressor(C=10), NeuralRegressor((4, 3), max_iter=10, random_state=0)],
)
def test_scaled_models_equal_a_scikit_learn_pipeline(model):
    pipeline = make_pipeline(StandardScaler(), model.learner(len(Y)))
    peer = TransformedTargetRegressor(pipeline, transformer=StandardScaler()).fit(X, Y)
    assert model.fit(X, Y).predict(X) == pytest.approx(peer.predict(X), abs=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_learns_and_survives_storage(kind, tmp_path):
    recipe = Recipe.of_kind(kind, {}, *X.shape).with_settings({})
    model = recipe.fit(ROWS, seed=0)
    assert np.corrcoef(recipe.unseen_predictions(model, ROWS, 0), Y)[0, 1] > 0.7
    write_estimator(Folder(str(tmp_path)), model)
    loaded = read_estimator(Folder(str(tmp_path)), kind)
    assert np.array_equal(loaded.predict(ROWS.features), model.predict(ROWS.features))


def test_a_stored_file_of_another_type_is_refused(tmp_path):
    skops.io.dump(NeuralRegressor(), tmp_path / "estimator.skops")
    with pytest.raises(TypeError, match="Untrusted"):
        read_estimator(Folder(str(tmp_path)), "svm")


@pytest.mark.parametrize("kind", ["forest", "svm"])
def test_residuals_of_a_model_that_memorises_noise_stay_large(kind):
    noise = Rows(X, np.random.default_rng(0).normal(size=len(X)), None)
    recipe = Recipe.of_kind(kind, {"C": 100, "gamma": 1} if kind == "svm" else {}, *X.shape)
    model = recipe.fit(noise, 0)
    assert np.std(model.predict(X) - noise.observed) < 0.7
    assert np.std(recipe.unseen_predictions(model, noise, 0) - noise.observed) > 0.9


def test_a_search_finds_the_setting_that_works():
    recipe = Recipe.of_kind("svm", {"C": [1e-3, 10.0], "gamma": [1e3, 0.05, 100.0]}, *X.shape)
    assert recipe.search(ROWS, seed=0) == {"C": 10.0, "gamma": 0.05}


def test_simple_kriging_fades_and_ordinary_does_not():
    xy, variogram = X[:, :2] * 100, Variogram("exponential", 1, 4, 20)
    far = np.array([[1e5, 1e5]])
    residuals = np.full(len(xy), 2.0)
    assert ResidualKriging("simple", xy, residuals, variogram).at(far) == pytest.approx(0)
    assert ResidualKriging("ordinary", xy, residuals, variogram).at(far) == pytest.approx(2)
    assert ResidualKriging("ordinary", xy, residuals, Variogram("nugget", 1)).at(far) == 0


def test_default_kinds_suit_the_sample_size():
    assert ModelSettings().kinds_for(35) == ["linear", "forest", "svm"]
    assert ModelSettings().kinds_for(50_000) == ["linear", "forest", "boosting"]
    assert ModelSettings(kinds=["svm", "linear"]).kinds_for(3) == ["linear", "svm"]
    assert "neural" in ModelSettings(neural={"max_iter": 5}).kinds_for(35)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kinds": ["forrest"]}, "Did you mean 'forest'"),
        ({"kinds": []}, "kinds is empty"),
        ({"svm": {"gama": 1}}, "Did you mean 'gamma'"),
        ({"svm": {"C": [1, -1]}}, r"C = -1 in \[model.svm\]"),
        ({"boosting": {"max_depth": 40}}, "max_depth = 40"),
        ({"forest": {"n_estimators": []}}, "empty list"),
        ({"svm": {"C": list(range(1, 50)), "gamma": list(range(1, 50))}}, "combinations"),
    ],
)
def test_bad_settings_are_refused(table, message):
    with pytest.raises(CanopyscaleError, match=message):
        ModelSettings.checked(table)
