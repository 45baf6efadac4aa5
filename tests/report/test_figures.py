import io
import shutil

import numpy as np
import pandas as pd
import pytest
import rasterio
from PIL import Image
from scipy.ndimage import label

from canopyscale import CanopyscaleError
from canopyscale.core.folder import Folder
from canopyscale.report import figures, wording
from canopyscale.report.figures.sheet import Sheet, styled
from tests.report.pages import AWKWARD


def test_the_map_shows_the_stored_predictions(plantation):
    figure = figures.map_figure(plantation, "basal_area")
    (path,) = (plantation / "maps/basal_area").glob("*.tif")
    with rasterio.open(path) as stored:
        np.testing.assert_allclose(figure.axes[0].images[0].get_array(), stored.read(1))
        assert figure.axes[0].get_xlim() == (stored.bounds.left, stored.bounds.right)
    samples = pd.read_parquet(plantation / "samples/landsat.parquet")
    np.testing.assert_allclose(figure.axes[2].collections[0].get_offsets(), samples[["x", "y"]])


def test_predictions_are_drawn_against_observations(transects):
    held_out = pd.read_parquet(transects / "validation/height/held_out.parquet")
    quoted = held_out.query("model == 'auto' and split != 'random'")[["observed", "predicted"]]
    dots = figures.agreement_figure(str(transects)).axes[0].lines[0]
    np.testing.assert_array_equal(dots.get_xydata(), quoted)


def test_many_samples_are_drawn_as_a_density(transects, tmp_path):
    copy = shutil.copytree(transects, tmp_path / "copy")
    held_out = pd.read_parquet(path := copy / "validation/height/held_out.parquet")
    pd.concat([held_out] * 10).to_parquet(path)
    counts = figures.agreement_figure(copy).axes[0].images[0].get_array()
    assert counts.sum() == 10 * held_out["row"].nunique()


def test_residual_maps_show_the_groups_asked_for(transects):
    groups = pd.read_parquet(transects / "diagnostics/residual_correlograms.parquet")["group"]
    figure = figures.residual_map_figure(transects, [groups.iloc[-1]], AWKWARD)
    (caption,) = figure.axes[0].texts
    assert caption.get_text().startswith(groups.iloc[-1])
    pixels = figure.axes[0].images[0].get_array()[-20:, :, :3]
    assert (pixels < 255).any(axis=2).mean() > 0.9


def test_without_groups_the_residual_map_shows_all_samples(transects, tmp_path):
    copy = Folder(str(shutil.copytree(transects, tmp_path / "copy")))
    summary = copy.read_json("experiment/summary.json")
    copy.write_json("experiment/summary.json", summary | {"grouping": "blocks"})
    one_zone = figures.residual_map_figure(copy).axes[0]
    places = copy.read_table("experiment/samples.parquet")
    copy.write_table("experiment/samples.parquet", places.drop(columns=["x", "y"]))
    earth_centred = figures.residual_map_figure(copy).axes[0]
    for axes in one_zone, earth_centred:
        is_drawn = (axes.images[0].get_array()[..., :3] < 255).any(axis=2)
        strips = label(is_drawn)[1]
        assert strips == places["group"].nunique() == 5
        assert is_drawn.mean(axis=1).max() > 2 * is_drawn.mean(axis=0).max()  # east to west


@pytest.mark.parametrize("kind", ["png", "svg", "pdf"])
def test_a_figure_with_awkward_names_can_be_saved(plantation, tmp_path, kind, recwarn):
    figures.models_figure(plantation, AWKWARD).savefig(path := tmp_path / f"figure.{kind}")
    assert path.stat().st_size > 5000
    assert not [each for each in recwarn if issubclass(each.category, UserWarning)]


def test_a_figure_shows_itself_in_a_notebook(unlocated):
    assert Image.open(io.BytesIO(figures.importance_figure(unlocated)._repr_png_())).width > 300


def test_tick_labels_follow_the_limits():
    sheet = styled(Sheet)(1)
    sheet.panel("").set(xlim=(0, 1), ylim=(0, 40_000))
    sheet.axes[0].set_xlim(-7, -3)
    with pytest.MonkeyPatch.context() as patch:
        drawn = []
        patch.setattr("matplotlib.text.Text.draw", lambda text, _: drawn.append(text.get_text()))
        sheet.cut()
    across = [f"{wording.MINUS}{n}" for n in (7, 6, 5, 4, 3)]
    assert [*filter(None, drawn)] == [*across, "0", "10k", "20k", "30k", "40k"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda out: figures.map_figure(out / "validation"), "holds no finished study"),
        (lambda out: figures.agreement_figure(out, "carbn"), "Did you mean 'carbon'"),
        (lambda out: figures.models_figure(out, imagery="hls"), "no imagery 'hls'"),
        (figures.map_figure, "no map"),
        (figures.samples_figure, "no coordinates"),
        (figures.distance_figure, "does not apply"),
        (figures.sample_size_figure, "no experiment"),
        (figures.residual_map_figure, "no experiment"),
    ],
)
def test_a_figure_that_does_not_apply_says_why(unlocated, draw, message):
    with pytest.raises(CanopyscaleError, match=message):
        draw(unlocated)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (5.781, "5.78"),
        (0.00012345, "0.000123"),
        (123456.7, "123,457"),
        (0, "0"),
        (np.nan, "\u2013"),
    ],
)
def test_numbers_keep_three_digits(value, text):
    assert wording.number(value) == text
