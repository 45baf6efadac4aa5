import numba
import numpy as np
import pytest

from canopyscale.core import lanes

RANDOM = np.random.default_rng(0)


@numba.njit
def mixed_widths(wide, narrow, out):
    a, b = lanes.load(wide, 0, 32), lanes.load(narrow, 1, 8)
    lanes.store(out, 0, lanes.where(b < 0.5, lanes.fused(a, b, 2.0), 1 / lanes.root(a) - b))
    return lanes.largest(a), lanes.all_of(a > b), lanes.all_of(a > 0 - b)


@numba.njit
def sums(values, out):
    running = lanes.running_sum(lanes.load(values, 0, 8))
    lanes.store(out, 0, running)
    lanes.store(out, 8, lanes.repeat_last(running))


def test_numbers_and_narrow_vectors_are_repeated_as_numpy_would_tile_them():
    wide, narrow, out = RANDOM.random(32), RANDOM.random(9), np.empty(32)
    assert mixed_widths(wide, narrow, out) == (wide.max(), False, True)
    tiled = np.tile(narrow[1:], 4)
    assert out == pytest.approx(np.where(tiled < 0.5, wide * tiled + 2, wide**-0.5 - tiled))


def test_a_running_sum_wraps_as_its_integers_do():
    values, out = RANDOM.integers(2**16, size=8, dtype=np.uint16), np.empty(16, np.uint16)
    sums(values, out)
    expected = values.cumsum(dtype=np.uint16)
    assert out.tolist() == [*expected, *[expected[-1]] * 8]
