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

# Settles the points that lie on an edge, whatever their file's scale and offset.
_NUDGE = 1e-6
_MEMORY_BYTES = 192 * 2**20
_POINTS_PER_BATCH = 100_000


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

    @property
    def held_bytes(self) -> int:
        return sum(points.nbytes for _, points in self.held)

    def is_in(self, regions: np.ndarray) -> np.ndarray:
        """Which of the (n, 4) regions include this block."""
        place = self.column, self.row
        return np.all((regions[:, :2] <= place) & (regions[:, 2:] >= place), axis=1)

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
                count = len(points)
                # A file in no spatial order sends crumbs, which are read back as larger batches.
                if self.spilled and self.spilled[-1][0] == transect:
                    count += self.spilled.pop()[1] if self.spilled[-1][1] < _POINTS_PER_BATCH else 0
                self.spilled.append((transect, count))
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
        left, bottom = first * float(BLOCK) - HALO - _NUDGE
        reach = _reach(x, y, left, bottom)
        points, ends = _deal(x, y, z, roles, left, bottom, reach, rows, columns, POINT)
        # Copies can be freed with their block. Bytes copy much faster than records.
        data, ends = points.view(np.uint8), ends * POINT.itemsize
        for place in np.flatnonzero(np.diff(ends)):
            batch = data[ends[place] : ends[place + 1]].copy().view(POINT)
            row, column = divmod(place, columns)
            self._block(first[0] + column, first[1] + row).held.append((transect, batch))
        self.held_bytes += points.nbytes
        if self.held_bytes > _MEMORY_BYTES:
            for block in self.blocks.values():  # the oldest first
                if self.held_bytes > 0.8 * _MEMORY_BYTES:
                    self.held_bytes -= block.held_bytes
                    block.move_to_disk()

    def take_complete(self, awaited: np.ndarray) -> Iterator[Block]:
        """Hand over, then forget, the blocks outside all the (n, 4) regions still `awaited`."""
        for place in list(self.blocks):
            if not self.blocks[place].is_in(awaited).any():
                block = self.blocks.pop(place)
                yield block
                self.held_bytes -= block.held_bytes
                block.spill.unlink(missing_ok=True)

    def _block(self, column: int, row: int) -> Block:
        if (column, row) not in self.blocks:
            self.blocks[column, row] = Block(column, row, Path(self.name, f"{column}_{row}"))
        return self.blocks[column, row]


@kernel
def _reach(x: np.ndarray, y: np.ndarray, left: float, bottom: float) -> np.ndarray:
    """The first and last column, then row, of the blocks that each point reaches."""
    reach = np.empty((4, len(x)), np.int32)
    span = SPAN - 1e-3  # or single precision could round a point onto the far edge
    for i in range(len(x)):
        reach[0, i] = np.floor((x[i] - left - span) * (1 / BLOCK)) + 1
        reach[1, i] = np.floor((x[i] - left) * (1 / BLOCK))
    for i in range(len(y)):
        reach[2, i] = np.floor((y[i] - bottom - span) * (1 / BLOCK)) + 1
        reach[3, i] = np.floor((y[i] - bottom) * (1 / BLOCK))
    return reach


@kernel
def _deal(
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    roles: np.ndarray,
    left: float,
    bottom: float,
    reach: np.ndarray,
    rows: int,
    columns: int,
    dtype: np.dtype,
) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort of the points by block, and the places between which each block's lie.

    Neighbours in a file mostly reach the same blocks, so the points are dealt in such runs.
    """
    starts, runs = np.zeros(len(x) + 1, np.int64), 1
    for i in range(1, len(x)):
        starts[runs] = i
        runs += (
            (reach[0, i] != reach[0, i - 1])
            | (reach[1, i] != reach[1, i - 1])
            | (reach[2, i] != reach[2, i - 1])
            | (reach[3, i] != reach[3, i - 1])
            | ((roles[i] == 0) != (roles[i - 1] == 0))
        )
    starts[runs] = len(x)
    cursors = np.zeros(rows * columns + 1, np.int64)
    out = np.empty(0, dtype)
    for is_counting in (True, False):
        for run in range(runs):
            start, stop = starts[run], starts[run + 1]
            if roles[start] == 0:
                continue
            for row in range(max(reach[2, start], 0), min(reach[3, start] + 1, rows)):
                for column in range(max(reach[0, start], 0), min(reach[1, start] + 1, columns)):
                    place = row * columns + column + 1
                    shift = cursors[place] - start
                    cursors[place] += stop - start
                    for i in range(start, start if is_counting else stop):
                        point, j = out[np.uint64(i + shift)], np.uint64(i)
                        point.x = max(x[j] - left - column * BLOCK, 0.0)
                        point.y = max(y[j] - bottom - row * BLOCK, 0.0)
                        point.z, point.roles = z[j], roles[j]
        if is_counting:
            total = 0
            for place in range(len(cursors)):
                cursors[place], total = total, total + cursors[place]
            out = np.empty(total, dtype)
    return out, cursors
