"""Kernels that send rows down packed trees.

Following one row down a tree waits on a load at every level and mispredicts half its branches.
Here the rows of a *tile* descend together, without branches, in two phases:

1. The tree's *crown*, the splits that most rows pass, is applied to every row with vector
   comparisons. `packing` puts those nodes first, so that a row's place fits in a byte.
2. Below it, a dozen rows take their steps side by side, so that their loads overlap. Rows may rest
   on a leaf, and every few levels those that have arrived drop out.

A tile holds the codes of 256 rows, feature by feature, and then the lowest code for leaves to test.
"""

import numpy as np

from canopyscale.core import lanes
from canopyscale.core.jit import kernel
from canopyscale.models.forest.chance import draw_to_front
from canopyscale.models.forest.encoding import LOWEST_CODE

TILE_ROWS = 256
_STRIDE = TILE_ROWS + 16  # so that a row's features fall in different cache sets
_CROWN_NODES = 81
_CROWN_LANES = 128
_ABREAST = 12
_FIRST_LEVELS = 6  # taken before the first check for arrivals
_LEVELS = 4  # and between later checks

_at = np.uint64  # an unsigned index spares numba's test for negative ones


@kernel
def make_tiles(codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Some rows of a table of codes, as (tiles, features + 1, stride)."""
    features = codes.shape[1]
    tiles = np.empty((-(-len(rows) // TILE_ROWS), features + 1, _STRIDE), np.int32)
    for index in range(len(rows)):
        tile, place, row = index // TILE_ROWS, index % TILE_ROWS, _at(rows[index])
        for feature in range(features):
            tiles[tile, feature, place] = codes[row, feature]
        tiles[tile, features, place] = LOWEST_CODE
    return tiles


@kernel
def add_predictions(
    nodes: np.ndarray, starts: np.ndarray, bits: int, tiles: np.ndarray, sums: np.ndarray
) -> None:
    """Add every tree's prediction to the sum of each row of the tiles."""
    work, places = np.empty((3, _STRIDE), np.uint32), np.empty(TILE_ROWS, np.uint8)
    crown = np.empty(_CROWN_NODES, np.uint8)
    for number in range(len(starts) - 1):
        tree = nodes[starts[number] : starts[number + 1]]
        splits = _find_crown(tree, bits, crown)
        for tile in range(len(tiles)):
            first = tile * TILE_ROWS
            size = min(TILE_ROWS, len(sums) - first)
            _cross_crown(tree, bits, crown, splits, tiles[tile], size, places)
            for row in range(size):
                work[0, row], work[1, row] = places[row], row
            _descend(tree, bits, tiles[tile], size, _FIRST_LEVELS, work)
            for row in range(size):
                sums[_at(first + row)] += _leaf_value(tree, work[2, row])


@kernel
def add_permuted_errors(
    tree: np.ndarray,
    bits: int,
    tiles: np.ndarray,
    response: np.ndarray,
    state: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Add to `errors` one tree's mean squared error with each feature shuffled in turn.

    A row's path holds until it first tests the shuffled feature, so it is taken up from there.
    """
    work, entries = np.empty((3, _STRIDE), np.uint32), np.empty(tiles.shape[1:], np.uint32)
    shuffled, donors = np.empty(tiles.shape[1:], np.int32), np.empty(len(response), np.uint32)
    for row in range(len(donors)):
        donors[row] = row
    draw_to_front(state, donors, 0, len(donors))
    for tile in range(len(tiles)):
        first, cells = tile * TILE_ROWS, tiles[tile]
        size = min(TILE_ROWS, len(response) - first)
        for row in range(size):
            _trace(tree, bits, cells, row, entries)
            other, place = divmod(donors[first + row], TILE_ROWS)
            for feature in range(len(errors)):
                shuffled[feature, row] = tiles[other, feature, place]
        for feature in range(len(errors)):
            for row in range(size):
                cells[feature, row], shuffled[feature, row] = (
                    shuffled[feature, row],
                    cells[feature, row],
                )
                work[0, row], work[1, row] = entries[feature, row], row
            _descend(tree, bits, cells, size, 0, work)
            squares = 0.0
            for row in range(size):
                cells[feature, row] = shuffled[feature, row]
                squares += (_leaf_value(tree, work[2, row]) - response[_at(first + row)]) ** 2
            errors[feature] += squares / len(response)


@lanes.helper
def _feature(tree: np.ndarray, bits: int, node: int) -> np.uint64:
    return _at(tree[node].link) & _at((1 << bits) - 1)


@lanes.helper
def _left_child(tree: np.ndarray, bits: int, node: int) -> np.uint64:
    return _at(tree[node].link) >> _at(bits)


@lanes.helper
def _leaf_value(tree: np.ndarray, node: int) -> np.float32:
    return np.int32(tree[node].value).view(np.float32)


@lanes.helper
def _step(tree: np.ndarray, bits: int, cells: np.ndarray, row: int, node: int) -> int:
    code = cells.flat[_feature(tree, bits, node) * _at(_STRIDE) + _at(row)]
    return _left_child(tree, bits, node) + _at(code > tree[node].value)


@lanes.helper
def _find_crown(tree: np.ndarray, bits: int, crown: np.ndarray) -> int:
    """List the splits whose children are among the first nodes, and return their number."""
    count = 0
    for node in range(min(len(tree), _CROWN_NODES)):
        crown[count] = node
        count += node < _left_child(tree, bits, node) < _CROWN_NODES - 1
    return count


@lanes.helper
def _cross_crown(
    tree: np.ndarray,
    bits: int,
    crown: np.ndarray,
    splits: int,
    cells: np.ndarray,
    size: int,
    places: np.ndarray,
) -> None:
    """Find the node at which each row leaves the crown."""
    for row in range(0, size, _CROWN_LANES):
        at = lanes.full_like(lanes.load(places, 0, _CROWN_LANES), 0)
        for split in range(splits):
            node = crown[split]
            codes = lanes.load(
                cells, _feature(tree, bits, node) * _at(_STRIDE) + _at(row), _CROWN_LANES
            )
            goes_right = lanes.cast(codes > tree[node].value, np.uint8)
            child = goes_right + _left_child(tree, bits, node)
            at = lanes.where(at == node, child, at)
        lanes.store(places, row, at)


@kernel(_nrt=False)
def _descend(
    tree: np.ndarray, bits: int, cells: np.ndarray, moving: int, levels: int, work: np.ndarray
) -> None:
    """Take the rows in `work[1]` from the nodes in `work[0]` to their leaves, `work[2, row]`.

    The first check for arrivals comes after `levels` steps.
    """
    nodes, rows, leaves = work[0], work[1], work[2]
    abreast, leaf = lanes.registers(_ABREAST), _at(len(cells) - 1)
    while moving:
        for spare in range(moving, moving + _ABREAST):
            nodes[_at(spare)], rows[_at(spare)] = nodes[0], rows[0]
        for first in range(0, moving if levels else 0, _ABREAST):
            for lane in range(_ABREAST):
                abreast[lane] = nodes[_at(first + lane)]
            for _ in range(levels):
                for lane in range(_ABREAST):
                    abreast[lane] = _step(tree, bits, cells, rows[_at(first + lane)], abreast[lane])
            for lane in range(_ABREAST):
                nodes[_at(first + lane)] = abreast[lane]
        kept = 0
        for index in range(moving):
            node, row = nodes[index], rows[index]
            leaves[row], nodes[_at(kept)], rows[_at(kept)] = node, node, row
            kept += _feature(tree, bits, node) != leaf
        moving, levels = kept, _LEVELS


@lanes.helper
def _trace(tree: np.ndarray, bits: int, cells: np.ndarray, row: int, entries: np.ndarray) -> None:
    """Note the first node on a row's path that tests each feature, or else the path's leaf."""
    unseen, node = np.uint32(len(tree)), _at(0)
    for feature in range(len(cells)):
        entries[feature, row] = unseen
    while entries[len(cells) - 1, row] == unseen:
        tested = _feature(tree, bits, node)
        entries[tested, row] = min(entries[tested, row], node)
        node = _step(tree, bits, cells, row, node)
    for feature in range(len(cells)):
        entries[feature, row] = min(entries[feature, row], node)
