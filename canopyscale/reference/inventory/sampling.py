"""Estimates for a whole forest from a simple random sample of plots."""

import math
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from canopyscale.core.errors import CanopyscaleError


@dataclass(frozen=True)
class SamplingEstimates:
    """Figures in the unit of the plots' values, except where noted.

    Attributes
    ----------
    cv, relative_error
        The standard deviation and `absolute_error` as percentages of the mean.
    absolute_error, lower, upper
        Half the width of the mean's confidence interval, and its ends.
    total, total_lower, total_upper
        The mean and its interval times the forest's hectares; None without `total_area`.
    plots_needed
        For the wanted error; None when the mean is zero.
    """

    plots: int
    mean: float
    minimum: float
    maximum: float
    standard_deviation: float
    cv: float
    standard_error: float
    absolute_error: float
    relative_error: float
    lower: float
    upper: float
    total: float | None
    total_lower: float | None
    total_upper: float | None
    plots_needed: int | None


def sampling_estimates(
    values: ArrayLike,
    plot_area: float | None = None,
    total_area: float | None = None,
    confidence: float = 0.95,
    error: float = 10,
) -> SamplingEstimates:
    """The mean, its confidence interval, the total and the number of plots needed.

    Parameters
    ----------
    values
        One value for each plot, per hectare if a total is wanted. NaN is left out.
    plot_area, total_area
        Square metres of a plot and hectares of the forest. With both, the finite population
        correction applies.
    confidence
        The interval's level, between 0 and 1.
    error
        The wanted half-width of the interval, in percent of the mean.

    Examples
    --------
    >>> estimates = sampling_estimates([150, 170, 190, 170], plot_area=400, total_area=20)
    >>> estimates.total, round(estimates.relative_error, 1)
    (3400.0, 15.2)
    """
    sample = np.asarray(values, dtype=float)
    sample = sample[~np.isnan(sample)]
    count = len(sample)
    if count < 2:
        raise CanopyscaleError(f"A sampling error needs two plots or more, not {count}.")
    if not 0 < confidence < 1:
        raise CanopyscaleError(f"`confidence` is {confidence}. Give a share, such as 0.95.")
    for name, value in (("plot_area", plot_area), ("total_area", total_area), ("error", error)):
        if value is not None and not 0 < value < math.inf:
            raise CanopyscaleError(f"`{name}` is {value}. Give a positive number.")
    population = total_area * 10_000 / plot_area if plot_area and total_area else math.inf
    if count > population * (1 + 1e-9):
        raise CanopyscaleError(
            f"{count} plots of {plot_area:g} m² do not fit in {total_area:g} ha. Give "
            "`plot_area` in m² and `total_area` in hectares."
        )

    mean, deviation = float(sample.mean()), float(sample.std(ddof=1))
    standard_error = deviation * math.sqrt(max(1 - count / population, 0) / count)
    margin = _student_t(confidence, count) * standard_error
    percent = 100 / abs(mean) if mean else math.nan
    cv = deviation * percent
    return SamplingEstimates(
        plots=count,
        mean=mean,
        minimum=float(sample.min()),
        maximum=float(sample.max()),
        standard_deviation=deviation,
        cv=cv,
        standard_error=standard_error,
        absolute_error=margin,
        relative_error=margin * percent,
        lower=mean - margin,
        upper=mean + margin,
        total=mean * total_area if total_area else None,
        total_lower=(mean - margin) * total_area if total_area else None,
        total_upper=(mean + margin) * total_area if total_area else None,
        plots_needed=_plots_needed(count, cv, error, confidence, population) if mean else None,
    )


def sampling_table(
    plots: pd.DataFrame, total_area: float | None, confidence: float, error: float
) -> pd.DataFrame:
    """The estimates (rows) of each per-hectare variable (columns) from `summarise_plots`."""
    area = plots["plot_area"].mean()
    estimates = {
        name: asdict(sampling_estimates(plots[name], area, total_area, confidence, error))
        for name in plots.columns.intersection(["stems", "basal_area", "volume"])
    }
    return pd.DataFrame(estimates, dtype=float).dropna(how="all")


def _student_t(confidence: float, plots: int) -> float:
    return float(stdtrit(plots - 1, (1 + confidence) / 2))


def _plots_needed(plots: int, cv: float, error: float, confidence: float, population: float) -> int:
    """Computed with the sample's t, then once more with the t of that first answer."""
    for _ in range(2):
        spread = (_student_t(confidence, plots) * cv) ** 2
        plots = max(2, math.ceil(spread / (error**2 + spread / population)))
    return plots
