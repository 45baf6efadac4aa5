"""The eight bytes of a node, and the kernel that packs a grown tree into them.

`value` is a split's threshold code, or the bits of a leaf's float32 prediction. `link` holds the
left child's index within the tree, above the bits that name the feature. The right child follows
the left one, and both follow their parent. A leaf is its own left child and names the feature
after the last.
"""

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.models.forest.encoding import code_between
from canopyscale.models.forest.splitting import ABOVE, BELOW, CHILD, FEATURE, LEAF, SIZE

NODE = np.dtype([("value", "<i4"), ("link", "<u4")])


def feature_bits(features: int) -> int:
    """How many bits of a link name the feature."""
    return features.bit_length()


@kernel
def pack(
    grown: np.ndarray, means: np.ndarray, codes: np.ndarray, bits: int, tree: np.ndarray
) -> None:
    """Fill `tree` from the nodes that `splitting.grow` wrote, the children of larger ones first."""
    # A counting sort: where the children of the next split of each size go.
    next_child = np.empty(grown[0, SIZE] + 1, np.int32)
    for size in range(len(next_child)):
        next_child[size] = 0
    for node in range(len(tree)):
        next_child[grown[node, SIZE]] += 2 * (grown[node, FEATURE] != LEAF)
    total = 1
    for size in range(len(next_child) - 1, 0, -1):
        next_child[size], total = total, total + next_child[size]

    places = np.empty(len(tree), np.int32)
    places[0] = 0
    for node in range(len(tree)):
        feature, place = grown[node, FEATURE], places[node]
        if feature == LEAF:
            tree[place].value = np.float32(means[node]).view(np.int32)
            tree[place].link = place << bits | codes.shape[1]
            continue
        child = next_child[grown[node, SIZE]]
        next_child[grown[node, SIZE]] += 2
        places[grown[node, CHILD]], places[grown[node, CHILD] + 1] = child, child + 1
        below, above = grown[node, BELOW], grown[node, ABOVE]
        tree[place].value = code_between(codes[below, feature], codes[above, feature])
        tree[place].link = child << bits | feature
