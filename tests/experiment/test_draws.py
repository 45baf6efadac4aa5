import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canopyscale.validation.experiment import ExperimentSettings, estimate_core_hours
from canopyscale.validation.experiment.draws import Draws, spatial_blocks

TRANSECTS = np.arange(17_212) % 20


def test_default_sizes_give_the_published_counts():
    splits = [Draws(TRANSECTS, 0, 0).split("random", size) for size in ExperimentSettings().sizes]
    training = [137, 688, 1376, 2065, 2753, 3442, 4131, 4819, 5508, 6196, 6884]
    testing = [35, 173, 345, 517, 689, 861, 1033, 1205, 1377, 1549, 1722]
    assert [len(train) for train, _ in splits] == training
    assert [len(test) for _, test in splits] == testing
    assert not any(set(train) & set(test) for train, test in splits)


def test_spatial_split_holds_out_four_of_twenty_and_covers_all_in_five_runs():
    tested = []
    for run in range(5):
        draws = Draws(TRANSECTS, 0, run)
        train, test = draws.split("spatial", 0.5)
        assert (len(set(TRANSECTS[train])), len(set(TRANSECTS[test]))) == (16, 4)
        assert {*train, *test} == set(np.concatenate(draws.split("random", 0.5)))
        tested += list(set(TRANSECTS[test]))
    assert sorted(tested) == list(range(20))


@given(
    st.lists(st.integers(1, 200), min_size=2, max_size=30), st.integers(0, 99), st.integers(2, 40)
)
def test_no_group_is_on_both_sides_and_no_side_is_empty(counts, run, drawn):
    groups = np.repeat(np.arange(len(counts)), counts)
    drawn = min(drawn, len(groups))
    train, test = Draws(groups, 1, run).split("spatial", drawn / len(groups))
    assert len(train) and len(test) and len(train) + len(test) == drawn
    assert not set(groups[train]) & set(groups[test])


def test_blocks_are_even_compact_and_keep_a_place_together():
    xy = np.tile(np.random.default_rng(0).uniform(0, 100, (1000, 2)), (2, 1))
    blocks = spatial_blocks(xy)
    assert np.array_equal(np.bincount(blocks), np.full(20, 100))
    assert np.array_equal(blocks[:1000], blocks[1000:])
    assert max(np.ptp(xy[blocks == block], axis=0).max() for block in range(20)) < 45


@pytest.mark.parametrize(
    "given", [{"sizes": [50]}, {"sizes": []}, {"runs": 0}, {"splits": ["blocks"]}, {"run": 3}]
)
def test_bad_settings_are_refused(given):
    with pytest.raises(ValueError, match=next(iter(given))):
        ExperimentSettings(**given)


def test_levels_may_be_single_unordered_or_repeated():
    settings = ExperimentSettings(sizes=[0.5, 0.1, 0.5], splits="spatial", coordinates=True)
    assert (settings.sizes, settings.splits, settings.coordinates) == (
        (0.1, 0.5),
        ("spatial",),
        (True,),
    )


def test_estimate_follows_the_number_of_forests():
    whole = estimate_core_hours(ExperimentSettings(), 17_212, 30, 3)
    assert estimate_core_hours(ExperimentSettings(runs=30), 17_212, 30, 1) == pytest.approx(
        whole / 30
    )
    assert estimate_core_hours(ExperimentSettings(), 5, 30, 3) == 0
