"""What several figures draw."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import FixedFormatter, FixedLocator
from numpy.typing import ArrayLike

from canopyscale.report.figures.sheet import BLUE, INK, MUTED, Sheet, Style, plain
from canopyscale.report.results import Target
from canopyscale.report.wording import amount, number
from canopyscale.validation.scores import score

_MOST_DOTS, _BINS = 2000, 50
_DENSITY = LinearSegmentedColormap.from_list("density", ["#dcebf5", BLUE, "#032b45"])


def span(*values: ArrayLike, margin: float = 0.04, trim: float = 0) -> tuple[float, float]:
    """Limits that hold the values, but for `trim` percent at each end. They always differ."""
    joined = np.concatenate([np.asarray(each, float).ravel() for each in values])
    finite = joined[np.isfinite(joined)]
    low, high = np.percentile(finite, [trim, 100 - trim]) if finite.size else (0.0, 1.0)
    is_flat = high - low <= 1e-6 * max(abs(low), abs(high))
    room = (0.05 * abs(low) or 1.0) if is_flat else margin * (high - low)
    return low - room, high + room


def agreement_panel(
    sheet: Sheet, title: str, target: Target, pairs: pd.DataFrame, limits: tuple[float, float]
) -> None:
    """`predicted` against `observed`: as dots, or as their density when there are many."""
    axes = sheet.panel(title, f"Observed {target.label}", target.with_unit("Predicted"))
    pairs = pairs.dropna(subset="predicted")
    observed, predicted = pairs["observed"].to_numpy(), pairs["predicted"].to_numpy()
    if len(pairs) > _MOST_DOTS:
        counts = np.histogram2d(predicted, observed, _BINS, [limits, limits])[0]
        shades: Style = {"cmap": _DENSITY, "norm": PowerNorm(0.6, 0), "zorder": 1}
        extent = (*limits, *limits)
        axes.imshow(np.ma.masked_equal(counts, 0), origin="lower", extent=extent, **shades)
    else:
        size, alpha = (5, 0.85) if len(pairs) < 80 else (2.8, 0.45)
        axes.plot(observed, predicted, "o", color=BLUE, ms=size, mew=0, alpha=alpha)
    axes.plot(limits, limits, color=INK, lw=0.7, dashes=(4, 3))
    axes.set(xlim=limits, ylim=limits, aspect="auto")
    scores = score(observed, predicted)
    text = f"RMSE {plain(amount(scores['rmse'], target.unit))}\nR² {number(scores['r2'], 2)}"
    axes.text(0.04, 0.98, text, transform=axes.transAxes, va="top", fontsize=8)


def rank_rows(axes: Axes, names: Sequence[str]) -> None:
    """Name the rows 0, 1, ... from the top."""
    axes.yaxis.set_major_locator(FixedLocator(range(len(names))))
    axes.yaxis.set_major_formatter(FixedFormatter([plain(name, 19) for name in names]))
    axes.set_ylim(len(names) - 0.4, -0.6)


def zero_line(axes: Axes) -> None:
    axes.axhline(0, color=MUTED, lw=0.7, zorder=1)


def distance_scale(farthest: float) -> tuple[float, str]:
    """The metres in a unit that suits these distances, and its name."""
    return (1000, "km") if farthest > 2500 else (1, "m")
