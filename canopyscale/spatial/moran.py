"""Moran's I and its moments, from sums that separate blocks of data can contribute.

The definitions are spdep's, for row-standardised weights with islands allowed: the mean, variance
and kurtosis come from all values, and everything else from the n that have a neighbour.
"""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

# Columns of the sums that a kernel returns for each lag. Cell i has value z, weight w = 1 / (its
# number of neighbours) and neighbours' mean value a; c is the sum of its neighbours' weights.
CONNECTED = 0  # n
PRODUCTS = 1  # Σ z a
LINEAR = 2  # Σ (z + a), which moves the products to another centre
S1 = 3  # Σ w (1 + c)
S2 = 4  # Σ (1 + c)²
SUM_COUNT = 5

_LEAST_CONNECTED = 3


class BlockSums(NamedTuple):
    """What one block adds, with values measured from its own `centre`: no first pass is needed."""

    centre: float
    low: float
    high: float
    powers: np.ndarray  # Σ z⁰ to Σ z⁴
    lags: np.ndarray  # (lags, SUM_COUNT)

    @classmethod
    def start(cls, values: np.ndarray, lags: int) -> "BlockSums":
        """The sums over a block's values, with those by lag left for a kernel to add."""
        by_lag = np.zeros((lags, SUM_COUNT))
        if not values.size:
            return cls(0.0, np.inf, -np.inf, np.zeros(5), by_lag)
        centre = float(values.mean())
        z = values - centre
        squares = z * z
        powers = [z.size, z.sum(), squares.sum(), (squares * z).sum(), (squares * squares).sum()]
        return cls(centre, values.min(), values.max(), np.array(powers), by_lag)


def moran_statistics(blocks: Sequence[BlockSums]) -> tuple[dict[str, np.ndarray], str]:
    """The columns of a correlogram, and the reason for any NaN in them."""
    centres, lows, highs, powers, sums = map(np.array, zip(*blocks, strict=True))
    count, totals = powers[:, 0].sum(), sums.sum(axis=0)
    connected = totals[:, CONNECTED]
    note = _explain_gaps(lows.min(), highs.max(), connected)
    n = np.where(connected >= _LEAST_CONNECTED, connected, np.nan)
    with np.errstate(all="ignore"):
        shifts = centres - centres @ powers[:, 0] / count
        squares, fourths = (
            sum(comb(order, k) * powers[:, k] @ shifts ** (order - k) for k in range(order + 1))
            for order in (2, 4)
        )
        if not lows.min() < highs.max():
            squares = np.nan
        products = (
            totals[:, PRODUCTS] + shifts @ sums[..., LINEAR] + shifts**2 @ sums[..., CONNECTED]
        )
        moran_i, expected = np.where(np.isnan(n), np.nan, products / squares), -1 / (n - 1)
        s1, s2, kurtosis = totals[:, S1], totals[:, S2], count * fourths / squares**2
        spread = n * ((n * n - 3 * n + 3) * s1 - n * s2 + 3 * n * n)
        spread -= kurtosis * ((n * n - n) * s1 - 2 * n * s2 + 6 * n * n)
        variance = spread / ((n - 1) * (n - 2) * (n - 3) * n * n) - expected**2
        variance[n == 3] = np.nan
        p_value = 2 * ndtr(-np.abs(moran_i - expected) / np.sqrt(variance))
        p_value[~(variance > 1e-12 * expected**2)] = np.nan  # every arrangement gives the same I
    columns = {"moran_i": moran_i, "expected": expected, "variance": variance}
    return columns | {"n": connected.astype(np.int64), "p_value": p_value}, note


def add_envelope(table: pd.DataFrame, shuffled: Sequence[np.ndarray]) -> None:
    """Add the central 95% of Moran's I under shuffling, and the two-sided p-value it implies."""
    observed, draws = table["moran_i"].to_numpy(), np.array(shuffled)
    table["envelope_low"], table["envelope_high"] = np.percentile(draws, [2.5, 97.5], axis=0)
    tail = np.minimum((draws >= observed - 1e-12).sum(0), (draws <= observed + 1e-12).sum(0))
    p_value = np.minimum(2 * (tail + 1) / (len(draws) + 1), 1)
    table["p_permutation"] = np.where(np.isnan(observed), np.nan, p_value)


def _explain_gaps(low: float, high: float, connected: np.ndarray) -> str:
    if low > high:
        return "There are no values, so Moran's I is undefined."
    if low == high:
        return f"Every value is {low:g}. Moran's I is undefined without variation."
    if (connected < _LEAST_CONNECTED).any():
        return (
            f"Moran's I is undefined where fewer than {_LEAST_CONNECTED} values have a neighbour."
        )
    return ""
