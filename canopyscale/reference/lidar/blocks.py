"""Sorting a stream of points into square blocks, within a fixed amount of memory.

Blocks lie on one lattice per CRS, and each also receives the points in a halo around it. All later
work sees one block at a time, so it cannot tell how the points were split into files.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from canopyscale.core.jit import kernel

BLOCK = 480  # metres
HALO = 60
SPAN = BLOCK + 2 * HALO
# x and y count from the south-west corner of the halo, so single precision resolves 0.1 mm.
POINT = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4"), ("roles", "u1")])

# Blocks by their place on the lattice: first column, first row, last column, last row.
Region = tuple[int, int, int, int]

_MEMORY_BYTES = 160 * 2**20


def blocks_reached(bounds: np.ndarray) -> np.ndarray:
    """The region of blocks that receive points from each of (..., 4) bounds in metres."""
    return np.floor((bounds + np.array([-HALO, -HALO, HALO, HALO])) / BLOCK).astype(np.int64)


@dataclass
class Block:
    """The points of one block, in batches that each come from one transect."""

    column: int
    row: int
    spill: Path
    held: list[tuple[int, np.ndarray]] = field(default_factory=list)
    spilled: list[tuple[int, int]] = field(default_factory=list)

    @property
    def origin(self) -> np.ndarray:
        return np.array([self.column, self.row], dtype=float) * BLOCK - HALO

    def is_in(self, regions: np.ndarray) -> np.ndarray:
        """Which of the (n, 4) regions include this block."""
        place = self.column, self.row
        return ((regions[:, :2] <= place) & (regions[:, 2:] >= place)).all(axis=1)

    def batches(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each batch's transect number and points. It can be called again and again."""
        yield from self.held
        if self.spilled:
            with self.spill.open("rb") as file:
                for transect, count in self.spilled:
                    yield transect, np.fromfile(file, POINT, count)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (points for _, points in self.batches())

    def move_to_disk(self) -> None:
        with self.spill.open("ab") as file:
            for transect, points in self.held:
                file.write(points.view(np.uint8).data)
                self.spilled.append((transect, len(points)))
        self.held.clear()


class BlockSorter(tempfile.TemporaryDirectory):
    """Collects the points of a region's blocks. What does not fit in memory waits on local disk."""

    def __init__(self, region: Region) -> None:
        super().__init__(prefix="canopyscale-")
        self.region = np.array(region)
        self.blocks: dict[tuple[int, int], Block] = {}
        self.held_bytes = 0

    def add(
        self, x: np.ndarray, y: np.ndarray, z: np.ndarray, roles: np.ndarray, transect: int
    ) -> None:
        reached = blocks_reached(np.array([x.min(), y.min(), x.max(), y.max()]))
        first = np.maximum(reached[:2], self.region[:2])
        columns, rows = np.minimum(reached[2:], self.region[2:]) - first + 1
        if columns <= 0 or rows <= 0:
            return
        left, bottom = first * float(BLOCK) - HALO
        counts = np.zeros((rows, columns), dtype=np.int64)
        _deal(x, y, z, roles, left, bottom, counts, np.empty(0, POINT))
        ends = counts.cumsum().reshape(counts.shape)
        points = np.empty(ends[-1, -1], POINT)
        _deal(x, y, z, roles, left, bottom, ends - counts, points)
        for row, column in np.argwhere(counts):
            batch = points.view(np.uint8).reshape(-1, POINT.itemsize)[: ends[row, column]]
            # A copy can be freed with its block. Bytes copy much faster than records.
            batch = batch[-counts[row, column] :].flatten().view(POINT)
            self._block(first[0] + column, first[1] + row).held.append((transect, batch))
        self.held_bytes += points.nbytes
        if self.held_bytes > _MEMORY_BYTES:
            for block in self.blocks.values():
                block.move_to_disk()
            self.held_bytes = 0

    def take_complete(self, awaited: np.ndarray) -> Iterator[Block]:
        """Hand over, then forget, the blocks outside all the (n, 4) regions still `awaited`."""
        for place in list(self.blocks):
            if not self.blocks[place].is_in(awaited).any():
                block = self.blocks.pop(place)
                yield block
                self.held_bytes -= sum(points.nbytes for _, points in block.held)
                block.spill.unlink(missing_ok=True)

    def _block(self, column: int, row: int) -> Block:
        if (column, row) not in self.blocks:
            self.blocks[column, row] = Block(column, row, Path(self.name, f"{column}_{row}"))
        return self.blocks[column, row]


@kernel
def _deal(
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    roles: np.ndarray,
    left: float,
    bottom: float,
    cursors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each point at the cursor of every block that it reaches. With no `out`, only count."""
    rows, columns = cursors.shape
    for i in range(len(x)):
        # The nudge settles points that lie on an edge, whatever their file's scale and offset.
        east, north = x[i] - left + 1e-6, y[i] - bottom + 1e-6
        if roles[i] == 0 or east < 0 or north < 0:
            continue
        row, last_column = min(int(north * (1 / BLOCK)), rows - 1), int(east * (1 / BLOCK))
        while row >= 0 and north - row * BLOCK < SPAN - 1e-3:
            column = min(last_column, columns - 1)
            while column >= 0 and east - column * BLOCK < SPAN - 1e-3:
                if len(out):
                    point = out[cursors[row, column]]
                    point.x, point.y = east - column * BLOCK, north - row * BLOCK
                    point.z, point.roles = z[i], roles[i]
                cursors[row, column] += 1
                column -= 1
            row -= 1
