"""Sums for Moran's I by contiguity order, and by distance band, without a weights matrix.

Around holes, the cells k steps from a cell are found by breadth-first search. Here 64 cells of a
row search together. Each offset (dy, dx) from them has one word, whose bit b says that cell b has
just reached that offset. A step is an OR over the nine words around an offset, ANDed with the
cells that are present and not yet visited. The words then mask vector sums along the rows.

Neighbourhood is mutual, so a cell learns the sum of its neighbours' weights when each of them hands
its own weight out. That sum is complete once the search has passed `lags` rows further down, so
only a rolling band of rows is kept.
"""

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.spatial.moran import CONNECTED, LINEAR, PRODUCTS, S1, S2
from canopyscale.spatial.point_tree import squared_distance, squared_gap

WORD = 64
_ONE = np.uint64(1)


def add_contiguity_sums(window: np.ndarray, centre: float, sums: np.ndarray) -> None:
    """Add the sums of a block, given with a halo of twice as many cells as `sums` has lags."""
    lags, (height, width) = len(sums), window.shape
    padded_width = (width // WORD + 3) * WORD
    present = np.zeros((height, padded_width), bool)
    np.isfinite(window, out=present[:, :width])
    values = np.zeros(present.shape)
    np.subtract(window, centre, out=values[:, :width], where=present[:, :width])
    bits = np.packbits(present, axis=1, bitorder="little").view("<u8")
    weights, received = np.zeros((2, lags, 2 * lags + 1, padded_width))
    _sum_rows(values, bits, width, weights, received, sums)


@kernel
def _sum_rows(
    values: np.ndarray,
    bits: np.ndarray,
    width: int,
    weights: np.ndarray,
    received: np.ndarray,
    sums: np.ndarray,
) -> None:
    lags, band, padded_width = weights.shape
    height, halo, side = len(values), 2 * lags, band + 2  # the search has a border of empty words
    unvisited, frontier = np.empty(side * side, np.uint64), np.empty(side * side, np.uint64)
    widened, words = np.empty(side * side, np.uint64), np.empty(side * side, np.uint64)
    sources, sinks = np.empty(side * side, np.int64), np.empty(side * side, np.int64)
    totals = np.empty(WORD)
    flat_values, flat_received = values.reshape(values.size), received.reshape(received.size)
    for y in range(lags, height - lags):
        for x in range(lags, width - lags, WORD):
            if not _word_at(bits, y, x):
                continue
            _start_search(bits, y, x, lags, unvisited, frontier, widened)
            for lag in range(lags):
                _step(unvisited, frontier, widened, side, lag + 1)
                count = 0
                for dy in range(-lag - 1, lag + 2):
                    middle = (dy + lags + 1) * side + lags + 1
                    source = (y + dy) * padded_width + x
                    sink = (lag * band + (y + dy) % band) * padded_width + x
                    for dx in range(-lag - 1, lag + 2):
                        at, word = np.uint64(count), frontier[np.uint64(middle + dx)]
                        words[at], sources[at], sinks[at] = word, source + dx, sink + dx
                        count += word != 0
                if not count:
                    break
                own = weights[lag, y % band, x : x + WORD]
                _exchange(words, sources, sinks, count, flat_values, flat_received, own, totals)
                if halo <= y < height - halo:
                    products = linear = 0.0
                    for lane in range(max(halo - x, 0), min(width - halo - x, WORD)):
                        value, around = values[y, x + lane], totals[lane] * own[lane]
                        products += value * around
                        linear += value * (own[lane] > 0) + around
                    sums[lag, PRODUCTS] += products
                    sums[lag, LINEAR] += linear
        finished = (y - lags) % band
        for lag in range(lags):
            own, others = weights[lag, finished], received[lag, finished]
            if y - lags >= halo:
                add_weight_sums(own[halo : width - halo], others[halo : width - halo], sums[lag])
            for x in range(padded_width):
                own[x] = others[x] = 0.0


@kernel(inline="always")
def _word_at(bits: np.ndarray, y: int, x: int) -> np.uint64:
    """Which of the 64 cells from column x on are present."""
    row, word, shift = np.uint64(y), np.uint64(x >> 6), np.uint64(x & 63)
    return bits[row, word] >> shift | bits[row, word + _ONE] << _ONE << (np.uint64(63) - shift)


@kernel
def _start_search(
    bits: np.ndarray,
    y: int,
    x: int,
    lags: int,
    unvisited: np.ndarray,
    frontier: np.ndarray,
    widened: np.ndarray,
) -> None:
    side = 2 * lags + 3
    for offset in range(side * side):
        unvisited[offset] = frontier[offset] = widened[offset] = 0
    for row in range(1, side - 1):
        for column in range(1, side - 1):
            word = _word_at(bits, y + row - lags - 1, x + column - lags - 1)
            unvisited[np.uint64(row * side + column)] = word
    origin = side * side // 2
    frontier[origin], unvisited[origin] = unvisited[origin], 0


@kernel
def _step(
    unvisited: np.ndarray, frontier: np.ndarray, widened: np.ndarray, side: int, reach: int
) -> None:
    """Move the frontier one queen's step, to at most `reach` offsets from the origin."""
    row, origin = np.uint64(side), side * side // 2
    for offset in range(
        origin - (reach - 1) * side - reach, origin + (reach - 1) * side + reach + 1
    ):
        at = np.uint64(offset)
        widened[at] = frontier[at - _ONE] | frontier[at] | frontier[at + _ONE]
    for offset in range(origin - reach * side - reach, origin + reach * side + reach + 1):
        at = np.uint64(offset)
        frontier[at] = (widened[at - row] | widened[at] | widened[at + row]) & unvisited[at]
        unvisited[at] ^= frontier[at]


@kernel
def _exchange(
    words: np.ndarray,
    sources: np.ndarray,
    sinks: np.ndarray,
    count: int,
    values: np.ndarray,
    received: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
) -> None:
    """For 64 cells at one lag: add up their neighbours' values and hand out their weights."""
    for lane in range(WORD):
        weights[lane] = totals[lane] = 0.0
    for i in range(count):
        word, start = words[i], np.uint64(sources[i])
        for lane in range(WORD):
            is_neighbor = word >> np.uint64(lane) & _ONE
            value = values[start + np.uint64(lane)]
            totals[lane] += value if is_neighbor else 0.0
            weights[lane] += 1.0 if is_neighbor else 0.0
    for lane in range(WORD):
        weights[lane] = 1 / weights[lane] if weights[lane] else 0.0
    for i in range(count):
        word, start = words[i], np.uint64(sinks[i])
        for lane in range(WORD):
            weight = weights[lane]
            received[start + np.uint64(lane)] += weight if word >> np.uint64(lane) & _ONE else 0.0


@kernel(fastmath={"reassoc"})
def add_weight_sums(weights: np.ndarray, received: np.ndarray, sums: np.ndarray) -> None:
    """Add one lag's n, S1 and S2, given each cell's weight and the sum of its neighbours'."""
    connected = s1 = s2 = 0.0
    for i in range(len(weights)):
        is_connected = 1.0 if weights[i] else 0.0
        connected += is_connected
        s1 += weights[i] * (1 + received[i])
        s2 += (is_connected + received[i]) ** 2
    sums[CONNECTED] += connected
    sums[S1] += s1
    sums[S2] += s2


@kernel
def add_band_sums(
    axes: np.ndarray,
    spans: np.ndarray,
    boxes: np.ndarray,
    values: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    received: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the sums of centred points. `weights` and `received` are zeros, (bands, points)."""
    bands, reach = len(sums), edges[len(sums)] ** 2 * (1 + 1e-12)
    pending, totals = np.empty(64, np.int64), np.empty(bands)
    others, their_bands = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    for point in range(len(values)):
        x, y, z = axes[0, point], axes[1, point], axes[2, point]
        for band in range(bands):
            totals[band] = 0.0
        pending[0], depth, count = 1, 1, 0
        while depth:
            depth -= 1
            node = pending[depth]
            if squared_gap(boxes, node, x, y, z) > reach:
                continue
            if 2 * node < len(spans):
                pending[depth], pending[depth + 1] = 2 * node + 1, 2 * node
                depth += 2
                continue
            for other in range(spans[node, 0], spans[node, 1]):
                distance, band = np.sqrt(squared_distance(axes, other, x, y, z)), -1
                for edge in range(bands + 1):
                    band += edges[edge] < distance
                if 0 <= band < bands:
                    others[count], their_bands[count] = other, band
                    count += 1
                    weights[band, point] += 1.0
                    totals[band] += values[other]
        for band in range(bands):
            if weights[band, point]:
                weights[band, point] = 1 / weights[band, point]
                sums[band, PRODUCTS] += values[point] * totals[band] * weights[band, point]
                sums[band, LINEAR] += values[point] + totals[band] * weights[band, point]
        for i in range(count):
            received[their_bands[i], others[i]] += weights[their_bands[i], point]
    for band in range(bands):
        add_weight_sums(weights[band], received[band], sums[band])
