"""Which samples each run trains and tests on.

A draw depends on the seed and the run's number alone. All products and options therefore see the
same rows, which pairs their scores, and a larger size extends the draw of a smaller one.
"""

from dataclasses import dataclass

import numpy as np

from canopyscale.core.seeds import derive_seed

LEAST_DRAWN = 10
BLOCKS = 20
PARTS = 5  # one of them is held out


def drawn_rows(size: float, rows: int) -> tuple[int, int]:
    """How many rows are drawn at a size, and how many of those a random split trains on."""
    drawn = round(size * rows)
    return drawn, drawn * (PARTS - 1) // PARTS


@dataclass(frozen=True)
class Draws:
    """The draws of one run, among samples whose `groups` are numbered from 0."""

    groups: np.ndarray
    seed: int
    run: int

    def split(self, name: str, size: float) -> tuple[np.ndarray, np.ndarray]:
        """The training rows and the test rows."""
        random = np.random.default_rng(derive_seed(self.seed, "experiment rows", self.run))
        order = random.permutation(len(self.groups))
        drawn, training = drawn_rows(size, len(order))
        if name == "random":
            return order[:training], order[training:drawn]
        is_held_out = self.held_out()[order]
        # A small draw may miss one side, which then gets the next row of its own.
        testing = np.clip(is_held_out[:drawn].sum(), 1, drawn - 1)
        return order[~is_held_out][: drawn - testing], order[is_held_out][:testing]

    def held_out(self) -> np.ndarray:
        """Whether each sample lies in one of the groups that the spatial split tests on.

        Successive runs take turns through a shuffled list, so a few runs cover every group.
        """
        count = int(self.groups.max()) + 1
        each_run = max(1, round(count / PARTS))
        shuffle, turn = divmod(self.run, -(-count // each_run))
        random = np.random.default_rng(derive_seed(self.seed, "experiment groups", shuffle))
        return np.isin(self.groups, np.roll(random.permutation(count), -turn * each_run)[:each_run])


def spatial_blocks(xy: np.ndarray, count: int = BLOCKS) -> np.ndarray:
    """Each point's block, of up to `count` compact ones that hold about as many points each.

    The points are cut across their longer side, again and again. Those at one place stay together.
    """
    if count == 1 or not np.ptp(xy, axis=0).any():
        return np.zeros(len(xy), int)
    along = xy[:, np.ptp(xy, axis=0).argmax()]
    cut = np.quantile(along, count // 2 / count, method="lower")
    is_first = along <= cut if cut < along.max() else along < cut
    blocks = np.empty(len(xy), int)
    blocks[is_first] = first = spatial_blocks(xy[is_first], count // 2)
    blocks[~is_first] = first.max() + 1 + spatial_blocks(xy[~is_first], count - count // 2)
    return blocks
