"""Heights of the trees whose height was not measured, and the dominant height of each plot.

Where the crew measured marked dominant trees in every plot, their mean height Hd tells the site,
and one curve serves all plots: ln H = b0 + b1 / D + b2 ln Hd. Otherwise ln H is a straight line
in 1/√D, moved to the level of each plot's measured trees.
"""

import numpy as np
import pandas as pd

_FEWEST_HEIGHTS = 3
_FEWEST_PLOTS_FOR_SITE_CURVE = 5
_DOMINANTS_PER_HECTARE = 100


def complete_heights(trees: pd.DataFrame) -> pd.Series:
    """Measured heights, and estimates for the rest if at least three were measured."""
    measured = trees["height"].notna()
    if measured.all() or measured.sum() < _FEWEST_HEIGHTS:
        return trees["height"]
    site = trees["plot"].map(_marked_height(trees))
    has_sites = site.notna().all() and site.nunique() >= _FEWEST_PLOTS_FOR_SITE_CURVE
    if has_sites and not trees["dominant"][measured].all():
        design = np.column_stack([np.ones(len(trees)), 1 / trees["diameter"], np.log(site)])
        coefficients = np.linalg.lstsq(design[measured], np.log(trees["height"][measured]))[0]
        estimates = pd.Series(np.exp(design @ coefficients), index=trees.index)
    else:
        estimates = _plot_curves(trees)
    # The curve falls to zero for thin stems, yet a stem with a diameter reaches breast height.
    return trees["height"].fillna(estimates.clip(lower=1.3))


def _plot_curves(trees: pd.DataFrame) -> pd.Series:
    """Heights from lines with a common slope and a level for each plot."""
    # In Amazon plots, 1/D gave 5% too little volume and ln D 7% too much; plantations fit all.
    size = trees["diameter"] ** -0.5
    plot, log_height = trees["plot"], np.log(trees["height"])
    known = size.where(log_height.notna())
    overall_slope = _slope(known - known.mean(), log_height - log_height.mean())
    centre, level = (values.groupby(plot).transform("mean") for values in (known, log_height))
    count = log_height.groupby(plot).transform("count")

    # Taller plots also have thicker trees, which makes the overall slope too steep within a plot.
    freedom = known.count() - plot[count > 0].nunique() - 1
    slope = _slope(known - centre, log_height - level) if freedom >= 10 else overall_slope
    scatter = ((log_height - level - slope * (known - centre)) ** 2).sum() / max(freedom, 1)
    expected = log_height.mean() + overall_slope * (centre - known.mean())
    # A plot's own level is trusted as far as plots differ by more than their sampling error.
    noise = scatter / count.where(count > 0)
    between = max(((level - expected) ** 2 - noise).groupby(plot).first().mean(), 1e-12)
    trust = between / (between + noise) if freedom > 0 else 0

    own = expected + trust * (level - expected) + slope * (size - centre)
    curve = np.exp(own.fillna(log_height.mean() + overall_slope * (size - known.mean())))
    # Undoing a logarithm gives medians; this restores the mean.
    return curve * trees["height"].sum() / curve[log_height.notna()].sum()


def _slope(x: pd.Series, y: pd.Series) -> float:
    spread = (x**2).sum()
    return (x * y).sum() / spread if spread > 1e-20 else 0.0


def _marked_height(trees: pd.DataFrame) -> pd.Series:
    return trees["height"].where(trees["dominant"]).groupby(trees["plot"]).mean()


def dominant_heights(trees: pd.DataFrame, heights: pd.Series) -> pd.Series:
    """By plot, the mean measured height of marked trees, else that of the 100 thickest per ha."""
    # Trees of equal diameter share their heights, so that the order of rows does not matter.
    tied = heights.groupby([trees["plot"], trees["diameter"]]).transform("mean")
    ranked = trees.assign(height=tied).sort_values("diameter", ascending=False)
    plot, stems = ranked["plot"], ranked["stems"]
    is_thickest = stems.groupby(plot).cumsum() - stems / 2 <= _DOMINANTS_PER_HECTARE + 1e-9
    weights = stems.where(is_thickest | ~plot.duplicated(), 0)
    thickest = (weights * ranked["height"]).groupby(plot).sum() / weights.groupby(plot).sum()
    return _marked_height(trees).fillna(thickest.mask(tied.isna().groupby(trees["plot"]).any()))
