"""Choosing a spatially even subset of many points."""

import numpy as np

_LEVELS = 24


def on_plane(positions: np.ndarray) -> np.ndarray:
    """Two coordinates per point: Earth-centred ones are projected onto their best-fitting plane."""
    if positions.shape[1] == 2:
        return positions
    centred = positions - positions.mean(axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, 1:]


def thin_evenly(positions: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Sorted indices of at most `count` points, as evenly spread as the points allow.

    The finest square grid with at most `count` occupied cells is laid over the points. Every cell
    gives one point at random before any gives a second, so dense places lose points first.
    """
    if len(positions) <= count:
        return np.arange(len(positions))
    shuffled = np.random.default_rng(seed).permutation(len(positions))
    codes = _quadtree_codes(on_plane(positions))[shuffled]
    ordered = np.sort(codes)
    # Neighbours in this order lie in different cells if their codes differ above the shift.
    differences = ordered[1:] ^ ordered[:-1]
    shift = next(
        shift
        for shift in range(0, 2 * _LEVELS + 1, 2)
        if np.count_nonzero(differences >> shift) < count
    )
    by_cell = np.argsort(codes >> shift, kind="stable")
    cells = ordered >> shift
    turn = np.empty(len(codes), np.int64)
    turn[by_cell] = np.arange(len(codes)) - np.searchsorted(cells, cells)
    return np.sort(shuffled[np.argsort(turn, kind="stable")[:count]])


def _quadtree_codes(xy: np.ndarray) -> np.ndarray:
    """The bits of both coordinates interleaved, so that a code's prefix names a square."""
    extent = np.ptp(xy, axis=0).max() or 1.0
    bits = ((xy - xy.min(axis=0)) / extent * (2**_LEVELS - 1)).astype(np.int64)
    for shift, mask in (
        (16, 0x0000FFFF0000FFFF),
        (8, 0x00FF00FF00FF00FF),
        (4, 0x0F0F0F0F0F0F0F0F),
        (2, 0x3333333333333333),
        (1, 0x5555555555555555),
    ):
        bits = (bits | bits << shift) & mask
    return bits[:, 0] | bits[:, 1] << 1


def spaced_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """A mask with at most `count` of the true entries of `rows`, taken at regular steps.

    Unlike `thin_evenly`, this keeps the density of the samples, and so their statistics.
    """
    indices = np.flatnonzero(rows)
    if len(indices) <= count:
        return rows
    kept = np.zeros_like(rows)
    kept[indices[np.linspace(0, len(indices) - 1, count).astype(int)]] = True
    return kept
