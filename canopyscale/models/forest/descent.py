"""Kernels that send rows down packed trees.

Following one row down a tree waits on a load at every level and mispredicts half its branches.
Here a block of rows takes each step together, without branches, so that their loads overlap. A
leaf is its own left child and tests a last column that holds the lowest code, so rows may rest on
it; every few levels those that have arrived leave the block.

A node is two 32-bit words: its threshold code (in a leaf, the bits of a float32 prediction), and a
link that holds the left child's index within the tree above `bits` bits for the feature. The right
child follows the left one.
"""

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.models.forest.chance import draw_to_front
from canopyscale.models.forest.encoding import code_between
from canopyscale.models.forest.splitting import ABOVE, BELOW, CHILD, FEATURE, LEAF

NODE = np.dtype([("value", "<i4"), ("link", "<u4")])

_BLOCK_ROWS = 256
_FIRST_LEVELS = 8
_LEVELS = 3


def feature_bits(features: int) -> int:
    """The bits of a link that name the feature. Leaves name the one after the last."""
    return features.bit_length()


@kernel(_nrt=False)
def pack(
    grown: np.ndarray, means: np.ndarray, table: np.ndarray, bits: int, tree: np.ndarray
) -> None:
    """Fill `tree` from the nodes that `splitting.grow` wrote for a table of codes."""
    for index in range(len(tree)):
        feature = grown[index, FEATURE]
        if feature == LEAF:
            tree[index].value = np.float32(means[index]).view(np.int32)
            tree[index].link = index << bits | table.shape[1] - 1
        else:
            below, above = grown[index, BELOW], grown[index, ABOVE]
            tree[index].value = code_between(table[below, feature], table[above, feature])
            tree[index].link = grown[index, CHILD] << bits | feature


@kernel(_nrt=False)
def _descend(
    tree: np.ndarray,
    bits: int,
    table: np.ndarray,
    first: int,
    stop: int,
    work: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add one tree's predictions for the rows from `first` to `stop` to their `sums`."""
    width = table.shape[1]
    shift, mask = np.uint64(bits), np.uint64((1 << bits) - 1)
    at, rows, leaves = work[0], work[1], work[2]
    for block in range(first, stop, _BLOCK_ROWS):
        size = moving = min(_BLOCK_ROWS, stop - block)
        cells = table[block:]
        for index in range(size):
            at[index], rows[index] = 0, index
        levels = _FIRST_LEVELS
        while moving:
            for _ in range(levels):
                for index in range(moving):
                    node = tree[at[index]]
                    goes_right = cells[rows[index], node.link & mask] > node.value
                    at[index] = (node.link >> shift) + np.uint64(goes_right)
            kept = np.uint64(0)
            for index in range(moving):
                here, row = at[index], rows[index]
                leaves[row], at[kept], rows[kept] = here, here, row
                kept += np.uint64(tree[here].link & mask != np.uint64(width - 1))
            moving, levels = np.int64(kept), _LEVELS
        for index in range(size):
            sums[block + index] += np.int32(tree[leaves[index]].value).view(np.float32)


@kernel
def add_predictions(
    nodes: np.ndarray, starts: np.ndarray, bits: int, table: np.ndarray, sums: np.ndarray
) -> None:
    """Add every tree's prediction to each row's sum."""
    work = np.empty((3, _BLOCK_ROWS), np.uint32)
    for tree in range(len(starts) - 1):
        _descend(nodes[starts[tree] :], bits, table, 0, len(table), work, sums)


@kernel
def add_permuted_errors(
    tree: np.ndarray,
    bits: int,
    table: np.ndarray,
    response: np.ndarray,
    state: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Add to `errors` one tree's mean squared error with each feature shuffled in turn."""
    work, sums = np.empty((3, _BLOCK_ROWS), np.uint32), np.empty(len(table))
    column, order = np.empty(len(table), np.int32), np.empty(len(table), np.uint32)
    for feature in range(len(errors)):
        for row in range(len(table)):
            column[row], order[row], sums[row] = table[row, feature], row, 0.0
        draw_to_front(state, order, 0, len(order))
        for row in range(len(table)):
            table[row, feature] = column[order[row]]
        _descend(tree, bits, table, 0, len(table), work, sums)
        squares = 0.0
        for row in range(len(table)):
            table[row, feature] = column[row]
            squares += (sums[row] - response[row]) ** 2
        errors[feature] += squares / len(table)
