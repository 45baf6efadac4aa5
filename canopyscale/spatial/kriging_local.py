"""Kriging from the nearest samples, eight sets of neighbours at a time. See `kriging_model`.

A system of 32 equations is too small for LAPACK to pay, and mostly triangle, which vectorises
badly. So each of eight lanes holds a whole system, and all the targets that share its neighbours
use the one factorisation. Neighbours always come in the order of their indices, so a target's
result is the same to the last bit whichever targets accompany it.

`matrix[j, i, lane]` is column j, row i of a lane's Cholesky factor. Rows are worked four at once.
Below the neighbours' rows come four for the ones and the values, then four for targets: solving
for these is the same elimination.
"""

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.core.lanes import Lanes, all_of, full_like, fused, root, where
from canopyscale.spatial.kriging_model import DIAGONALS, LEAST_PIVOT, Model, kriging_variance
from canopyscale.spatial.lane_rows import LANES, WIDE, aligned_zeros, load, load_wide, store
from canopyscale.spatial.variogram_model import covariance

_BLOCK = WIDE // LANES
_VALUES, _SCALES = 3, 4  # rows of `points` after x, y and z; a scale is 1 / a diagonal entry of L
_DIAGONAL, _MEAN, _MEAN_VARIANCE, _IS_SOUND = range(4)  # rows of `solved`


def krige_locally(
    axes: np.ndarray, values: np.ndarray, model: Model, targets: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """Estimates and variances at (3, m) targets, each from its row of `neighbors`."""
    count = neighbors.shape[1]
    # Equal sets have equal hashes. A collision only costs a second factorisation.
    multipliers = np.random.default_rng(0).integers(2**31, size=count, dtype=np.int32)
    order = np.argsort(np.einsum("ij,j->i", neighbors, multipliers))
    starts = np.flatnonzero(_marks_of_change(neighbors, order))
    runs = np.column_stack([starts[:-1], starts[1:]])
    runs = runs[np.argsort(np.diff(starts))]  # so that the lanes have equal numbers of targets
    rows = -(-count // _BLOCK) * _BLOCK + 2 * _BLOCK + 1  # an odd stride spreads over the cache
    matrix, points = aligned_zeros(count, rows, LANES), aligned_zeros(5, rows, LANES)
    results = np.empty((2, len(order)))
    _krige_runs(axes, values, model, targets, neighbors, order, runs, matrix, points, results)
    return results


@kernel
def _marks_of_change(neighbors: np.ndarray, order: np.ndarray) -> np.ndarray:
    marks = np.empty(len(order) + 1, np.bool_)
    marks[0] = marks[len(order)] = True
    for i in range(1, len(order)):
        this, previous, differences = order[i], order[i - 1], 0
        for slot in range(neighbors.shape[1]):
            differences |= neighbors[this, slot] ^ neighbors[previous, slot]
        marks[i] = differences != 0
    return marks


@kernel
def _krige_runs(
    axes: np.ndarray,
    values: np.ndarray,
    model: Model,
    targets: np.ndarray,
    neighbors: np.ndarray,
    order: np.ndarray,
    runs: np.ndarray,
    matrix: np.ndarray,
    points: np.ndarray,
    results: np.ndarray,
) -> None:
    """Krige the targets `order[start:stop]` of each run, which share their neighbours."""
    solved, answers = np.empty((4, LANES)), np.empty((2, _BLOCK, LANES))
    chosen, target_row = np.empty((_BLOCK, LANES), np.int64), _ones_row(matrix) + _BLOCK
    for first in range(0, len(runs), LANES):
        last = min(first + LANES, len(runs)) - 1  # spare lanes and rows repeat the last one
        for lane in range(LANES):
            target = order[runs[min(first + lane, last), 0]]
            for slot in range(len(matrix)):
                point = np.uint64(neighbors[target, slot])
                points[_VALUES, slot, lane] = values[point]
                for axis in range(3):
                    points[axis, slot, lane] = axes[axis, point]
        _solve_soundly(matrix, points, model, solved)
        for done in range(0, runs[last, 1] - runs[last, 0], _BLOCK):
            for lane in range(LANES):
                run = min(first + lane, last)
                for row in range(_BLOCK):
                    target = order[min(runs[run, 0] + done + row, runs[run, 1] - 1)]
                    chosen[row, lane] = target
                    for axis in range(3):
                        points[axis, target_row + row, lane] = targets[axis, target]
            _answer(matrix, points, model, solved, answers)
            for lane in range(LANES):
                for row in range(_BLOCK):
                    results[0, chosen[row, lane]] = answers[0, row, lane]
                    results[1, chosen[row, lane]] = answers[1, row, lane]


@kernel(_nrt=False)
def _solve_soundly(
    matrix: np.ndarray, points: np.ndarray, model: Model, solved: np.ndarray
) -> None:
    """Solve again with more nugget in the lanes that need it; the others repeat themselves."""
    for lane in range(LANES):
        solved[_IS_SOUND, lane] = 0.0
    for diagonal in DIAGONALS:
        kept = where(load(solved, _IS_SOUND) > 0.0, load(solved, _DIAGONAL), diagonal)
        store(solved, _DIAGONAL, kept)
        _solve(matrix, points, model, solved)
        if all_of(load(solved, _IS_SOUND) > 0.0):
            return


@kernel(_nrt=False)
def _solve(matrix: np.ndarray, points: np.ndarray, model: Model, solved: np.ndarray) -> None:
    count, stride, ones_row = len(matrix), matrix.shape[1], _ones_row(matrix)
    is_sound = full_like(load(solved, _DIAGONAL), 1.0)
    precision, total = full_like(is_sound, 0.0), full_like(is_sound, 0.0)
    _fill_covariances(matrix, points, model, 0, ones_row)
    for j in range(count):
        column, top = j * stride, j - j % _BLOCK
        store(matrix, column + j, load(solved, _DIAGONAL))
        store(matrix, column + ones_row, full_like(is_sound, 1.0))
        store(matrix, column + ones_row + 1, load(points, _VALUES * stride + j) - model.mean)
        store(matrix, column + top, _eliminate(matrix, j, top))
        pivot = load(matrix, column + j)
        is_sound = where(pivot > LEAST_PIVOT, is_sound, 0.0)
        scale = 1.0 / root(pivot)
        store(points, _SCALES * stride + j, scale)
        for i in range(top + _BLOCK, ones_row + 1, _BLOCK):
            store(matrix, column + i, _eliminate(matrix, j, i) * scale)
        store(matrix, column + top, load_wide(matrix, column + top) * scale)
        one = load(matrix, column + ones_row)
        precision = fused(one, one, precision)
        total = fused(one, load(matrix, column + ones_row + 1), total)
    mean_variance = (1.0 if model.is_ordinary else 0.0) / precision
    shift, misfit = total * mean_variance, full_like(total, 0.0)
    for j in range(count):
        row = j * stride + ones_row
        residual = load(matrix, row + 1) - shift * load(matrix, row)
        store(matrix, row + 1, residual)
        misfit = fused(residual, residual, misfit)
    store(solved, _MEAN, model.mean + shift)
    store(solved, _MEAN_VARIANCE, mean_variance)
    store(solved, _IS_SOUND, where(model.misfit_limit * count < misfit, 0.0, is_sound))


@kernel(_nrt=False)
def _answer(
    matrix: np.ndarray, points: np.ndarray, model: Model, solved: np.ndarray, answers: np.ndarray
) -> None:
    """Estimates and variances for the four targets in each lane."""
    count, stride, ones_row = len(matrix), matrix.shape[1], _ones_row(matrix)
    row, zeros = ones_row + _BLOCK, full_like(load_wide(points, 0), 0.0)
    closest, observed = full_like(zeros, np.inf), zeros
    for j in range(count):
        squares = _squared_distances(points, j, row)
        observed = where(squares < closest, load(points, _VALUES * stride + j), observed)
        closest = where(squares < closest, squares, closest)
    _fill_covariances(matrix, points, model, row, row + _BLOCK)
    for j in range(count):
        store(
            matrix,
            j * stride + row,
            _eliminate(matrix, j, row) * load(points, _SCALES * stride + j),
        )
    estimate, explained, weight = zeros + load(solved, _MEAN), zeros, zeros
    for j in range(count):
        side = load_wide(matrix, j * stride + row)
        estimate = fused(side, load(matrix, j * stride + ones_row + 1), estimate)
        weight = fused(side, load(matrix, j * stride + ones_row), weight)
        explained = fused(side, side, explained)
    diagonal, mean_variance = load(solved, _DIAGONAL), load(solved, _MEAN_VARIANCE)
    store(answers, 0, where(closest > 0.0, estimate, observed))
    store(answers, _BLOCK, kriging_variance(diagonal, explained, weight, mean_variance, closest))


@kernel(_nrt=False)
def _fill_covariances(
    matrix: np.ndarray, points: np.ndarray, model: Model, start: int, stop: int
) -> None:
    """Fill the rows from `start` to `stop`, on and below the diagonal."""
    for j in range(len(matrix)):
        for i in range(max(start, j - j % _BLOCK), stop, _BLOCK):
            squares = _squared_distances(points, j, i)
            block = covariance(squares, model.code, model.scale, model.partial_sill)
            store(matrix, j * matrix.shape[1] + i, block)


@kernel(inline="always")
def _ones_row(matrix: np.ndarray) -> int:
    return matrix.shape[1] - 2 * _BLOCK - 1


@kernel(inline="always")
def _squared_distances(points: np.ndarray, j: int, i: int) -> Lanes:
    """From point j to the four points from i on."""
    stride = points.shape[1]
    dx = load_wide(points, i) - load(points, j)
    dy = load_wide(points, stride + i) - load(points, stride + j)
    dz = load_wide(points, 2 * stride + i) - load(points, 2 * stride + j)
    return fused(dz, dz, fused(dy, dy, dx * dx))


@kernel(inline="always")
def _eliminate(matrix: np.ndarray, j: int, i: int) -> Lanes:
    """The four rows from i on in column j, less what the earlier columns explain."""
    stride = matrix.shape[1]
    rest = load_wide(matrix, j * stride + i)
    for column in range(j):
        weight = load(matrix, column * stride + j) * -1.0
        rest = fused(weight, load_wide(matrix, column * stride + i), rest)
    return rest
