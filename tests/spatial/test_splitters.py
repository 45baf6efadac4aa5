import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

from canopyscale import CanopyscaleError
from canopyscale.core.frame import earth_centred
from canopyscale.spatial.splitters import (
    BlockKFold,
    BufferedSplit,
    SystematicSplit,
    compare_means,
)
from canopyscale.spatial.splitters_knndm import KNNDMFold
from canopyscale.spatial.thinning import spaced_rows, thin_evenly


def scattered(count, seed=0):
    return np.random.default_rng(seed).uniform(0, 10_000, (count, 2))


def held_out_distances(splitter, xy):
    return np.concatenate([cdist(xy[b], xy[a]).min(axis=1) for a, b in splitter.split(xy)])


@given(st.integers(10, 300), st.integers(2, 5), st.integers(0, 99))
def test_every_sample_is_held_out_once(count, folds, seed):
    xy = scattered(count, seed)
    for splitter in BlockKFold(xy, folds, None, seed), KNNDMFold(xy, 3 * xy, folds, seed):
        tests = [test for _, test in splitter.split(xy)]
        assert len(tests) == folds
        assert min(map(len, tests)) > 0
        assert sorted(np.concatenate(tests)) == list(range(count))


def test_blocks_stay_whole_and_folds_are_balanced():
    xy = scattered(2000)
    folds = BlockKFold(xy, block_size=1000).folds()
    blocks = ((xy - xy.min(axis=0)) // 1000) @ [1, 100]
    assert pd.Series(folds).groupby(blocks).nunique().max() == 1
    assert np.ptp(np.bincount(folds)) < 50


def test_blocks_on_the_globe_keep_neighbours_together():
    lon, lat = (scattered(1000) / 10_000 + [179.5, 60]).T
    positions = earth_centred(lon, lat)
    nearest = np.partition(cdist(positions, positions), 1)[:, 1]
    assert held_out_distances(BlockKFold(positions), positions).mean() > 2 * nearest.mean()


def test_too_few_blocks_or_positions_are_refused():
    with pytest.raises(CanopyscaleError, match="Lower block_size"):
        BlockKFold(scattered(50), block_size=1e6).folds()
    with pytest.raises(CanopyscaleError, match="50 positions"):
        list(BlockKFold(scattered(50)).split(scattered(60)))


def test_a_buffer_removes_exactly_the_close_training_samples():
    xy = scattered(500)
    blocks = BlockKFold(xy, block_size=2500)
    for (train, test), (kept, _) in zip(
        blocks.split(xy), BufferedSplit(blocks, xy, 400).split(xy), strict=True
    ):
        assert list(kept) == list(train[cdist(xy[train], xy[test]).min(axis=1) >= 400])
    with pytest.raises(CanopyscaleError, match="no training samples"):
        list(BufferedSplit(blocks, xy, 1e5).split(xy))


def test_knndm_matches_the_maps_distances_for_clustered_samples():
    xy = scattered(25).repeat(30, axis=0) + np.random.default_rng(1).normal(0, 80, (750, 2))
    domain = scattered(1000, seed=2)
    wanted = np.median(cdist(domain, xy).min(axis=1))
    assert np.median(held_out_distances(KNNDMFold(xy, domain), xy)) == pytest.approx(
        wanted, rel=0.4
    )
    assert np.median(held_out_distances(KNNDMFold(xy, xy + 1), xy)) < wanted / 10


def test_splitters_work_in_scikit_learn():
    xy = scattered(200)
    for splitter in BlockKFold(xy), BufferedSplit(KNNDMFold(xy, xy), xy, 50), SystematicSplit():
        assert cross_val_score(LinearRegression(), xy, xy @ [1, 2], cv=splitter) == pytest.approx(1)


def test_systematic_split_of_35_plots_is_25_and_10():
    [(train, test)] = SystematicSplit().split(np.zeros((35, 1)))
    assert (len(train), list(test[:4]), len(test)) == (25, [2, 5, 8, 12], 10)


def test_t_test_matches_r(shared):
    table = pd.read_csv(shared / "answers/ttest/input.csv")
    expected = json.loads((shared / "answers/ttest/expected.json").read_text())
    test = compare_means(*(group["value"] for _, group in table.groupby("group")))
    for name in "t", "df", "std_error", "mean_a", "mean_b":
        assert getattr(test, name) == pytest.approx(expected[name], rel=1e-8)
    assert test.p_value == pytest.approx(expected["p_two_sided"], rel=1e-8, abs=0)


def test_thinning_takes_from_dense_places_first():
    xy = np.vstack([scattered(200), scattered(20_000, seed=1) / 100])
    kept = thin_evenly(xy, 500)
    assert len(set(kept)) == 500
    assert np.sum(kept < 200) > 190
    assert list(thin_evenly(xy[:9], 500)) == list(range(9))
    assert len(thin_evenly(np.zeros((50, 2)), 7)) == 7


@given(st.lists(st.booleans(), min_size=1), st.integers(1, 20))
def test_spaced_rows_are_a_subset_of_the_right_size(rows, count):
    rows = np.array(rows)
    kept = spaced_rows(rows, count)
    assert kept.sum() == min(count, rows.sum())
    assert not (kept & ~rows).any()
