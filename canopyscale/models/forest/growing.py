"""Growing a forest in batches of trees, which may run anywhere and finish in any order."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from canopyscale.core import progress
from canopyscale.core.tasks import stream, thread_count
from canopyscale.models.forest import descent, packing
from canopyscale.models.forest.chance import draw_bag
from canopyscale.models.forest.encoding import Encoding
from canopyscale.models.forest.keys import NARROW_ROWS, Ranking, rank_subset, rank_table
from canopyscale.models.forest.splitting import grow
from canopyscale.models.forest.trees import ResponseScale, Trees

# Work is counted as trees x drawn rows x drawn features. This is about a second of it.
_BATCH_WORK = 20_000_000
# Out-of-bag sums are integers, so that their order cannot matter.
_SUM_STEPS = 2.0**40


@dataclass(frozen=True)
class Rules:
    """How each tree is grown, in counts of rows and features."""

    bag_size: int
    bootstrap: bool
    drawn_features: int
    min_split: int
    min_leaf: int
    permute: bool


@dataclass(frozen=True)
class Growth:
    """A forest and what growing it showed. Importances are means over trees, in squared units."""

    trees: Trees
    out_of_bag: np.ndarray
    error_decrease: np.ndarray
    permutation_increase: np.ndarray


@dataclass(frozen=True)
class _Table:
    codes: np.ndarray
    ranking: Ranking
    response: np.ndarray


@dataclass(frozen=True)
class _Batch:
    trees: list[np.ndarray]
    decrease: np.ndarray  # (trees, features)
    increase: np.ndarray


def grow_forest(
    features: np.ndarray, response: np.ndarray, rules: Rules, seeds: np.ndarray
) -> Growth:
    """Grow one tree per uint64 seed, on the cluster when there is enough work to share."""
    encoding, scale = Encoding.of(features), ResponseScale.of(response)
    codes = encoding.encode(features)
    table = _Table(codes, rank_table(codes), scale.shrink(response))

    work = len(seeds) * rules.bag_size * rules.drawn_features
    count = min(work // _BATCH_WORK, len(seeds))
    if count > 1 and thread_count() > 1:
        tasks = [partial(_grow_batch, part, rules) for part in np.array_split(seeds, count)]
        progress.report(planned=count)
        results = stream(enumerate(tasks), table)
    else:
        results = iter([(0, _grow_batch(seeds, rules, table))])
    finished, votes = {}, np.zeros((2, len(response)), np.int64)
    for index, (batch, batch_votes) in results:
        finished[index] = batch
        votes += batch_votes
    batches = [finished[index] for index in sorted(finished)]

    trees = [tree for batch in batches for tree in batch.trees]
    starts = np.cumsum([0, *map(len, trees)], dtype=np.int64)
    nodes = np.concatenate([tree.view("<u8") for tree in trees]).view(packing.NODE)
    with np.errstate(invalid="ignore"):  # a row that every tree drew has no prediction
        out_of_bag = scale.restore(votes[0] / _SUM_STEPS / votes[1])
    return Growth(
        Trees(nodes, starts, encoding, scale),
        out_of_bag,
        np.concatenate([batch.decrease for batch in batches]).mean(axis=0) * scale.unit**2,
        np.concatenate([batch.increase for batch in batches]).mean(axis=0) * scale.unit**2,
    )


def _grow_batch(seeds: np.ndarray, rules: Rules, table: _Table) -> tuple[_Batch, np.ndarray]:
    """Some trees, with each row's sum and count of out-of-bag predictions."""
    rows, features = table.codes.shape
    bits = packing.feature_bits(features)
    batch = _Batch([], np.zeros((len(seeds), features)), np.zeros((len(seeds), features)))
    votes = np.zeros((2, rows), np.int64)
    nodes, means = np.empty((2 * rules.bag_size, 5), np.int32), np.empty(2 * rules.bag_size)
    for index in range(len(seeds)):
        state = seeds[index : index + 1].copy()
        bag, left_out = draw_bag(state, rows, rules.bag_size, rules.bootstrap)
        count = _grow_tree(table, bag, rules, state, nodes, means, batch.decrease[index])
        tree = np.empty(count, packing.NODE)
        packing.pack(nodes, means, table.codes, bits, tree)
        batch.trees.append(tree)

        tiles, predicted = descent.make_tiles(table.codes, left_out), np.zeros(len(left_out))
        descent.add_predictions(tree, np.array([0, count]), bits, tiles, predicted)
        votes[0][left_out] += (predicted * _SUM_STEPS).astype(np.int64)
        votes[1][left_out] += 1
        if rules.permute and len(left_out):
            observed = table.response[left_out]
            descent.add_permuted_errors(tree, bits, tiles, observed, state, batch.increase[index])
            batch.increase[index] -= np.mean((predicted - observed) ** 2)
    return batch, votes


def _grow_tree(
    table: _Table,
    bag: np.ndarray,
    rules: Rules,
    state: np.ndarray,
    nodes: np.ndarray,
    means: np.ndarray,
    decrease: np.ndarray,
) -> int:
    """Write one tree to `nodes` and `means`, and return its number of nodes.

    In a large table, a node that has become small is ranked again as a table of its own, which
    fits the cache and has a short bitmap. So is a bootstrap sample, whose repeats need ranks.
    """
    count, total = 1, len(table.codes)
    waiting = [(0, bag, rules.bootstrap)]
    while waiting:
        root, members, rank_again = waiting.pop()
        if rank_again:
            ranking, origin = rank_subset(table.ranking.keys, members), members
            rows = np.arange(len(members), dtype=np.uint32)
        else:
            ranking, origin, rows = table.ranking, np.arange(total, dtype=np.uint32), members
        postpone = NARROW_ROWS // 2 if len(origin) > NARROW_ROWS else 0
        limits = (
            rules.drawn_features,
            rules.min_split,
            rules.min_leaf,
            postpone,
            total.bit_length(),
        )
        response = table.response.take(members)
        count, postponed = grow(
            *ranking, origin, rows, response, limits, state, nodes, means, decrease, root, count
        )
        waiting += [
            (node, origin[rows[start:stop]], True) for node, start, stop in postponed.tolist()
        ]
    return count
