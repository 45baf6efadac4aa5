"""Each model of one imagery, side by side."""

import numpy as np

from canopyscale.report.figures.marks import agreement_panel, distance_scale, rank_rows, span
from canopyscale.report.figures.sheet import AROUND_RANKING, BLUE, INK, MUTED, Sheet, styled
from canopyscale.report.results import Output, Results, Target, rows_with
from canopyscale.spatial.variogram_model import Variogram

_MOST_FEATURES = 14


@styled
def models_figure(output: Output, target: str | None = None, imagery: str | None = None) -> Sheet:
    """Each model's held-out predictions against the observations, before kriging.

    `imagery` is by default that of the selected model.
    """
    subject, imagery = _subject(output, target, imagery)
    pairs = subject.table("held_out", imagery=imagery, kriging="none", split=subject.splits[0])
    pairs = pairs[~pairs["model"].isin(["mean", "auto"])]
    limits, by_model = (
        span(pairs["observed"], pairs["predicted"]),
        pairs.groupby("model", sort=False),
    )
    sheet = Sheet.of(len(by_model), height=3.1)
    for model, rows in by_model:
        agreement_panel(sheet, str(model), subject, rows, limits)
    return sheet


@styled
def importance_figure(
    output: Output, target: str | None = None, imagery: str | None = None
) -> Sheet:
    """Each model's leading features, by the held-out RMSE without them."""
    subject, imagery = _subject(output, target, imagery)
    table = subject.table("importance", imagery=imagery)
    most = _MOST_FEATURES if subject.results.is_plot_study else 10
    by_model = table.groupby("model", sort=False)
    sheet = Sheet.of(len(by_model), height=0.9 + 0.15 * min(most, by_model.size().max()))
    for model, rows in by_model:
        leading = rows.nlargest(most, "importance")
        axes = sheet.panel(str(model), "Importance (%)", margins=AROUND_RANKING)
        axes.plot(leading["importance"], range(len(leading)), "o", color=BLUE, ms=4.5)
        axes.set_xlim(span(leading["importance"], 95, margin=0.08))
        rank_rows(axes, leading["feature"].tolist())
    return sheet


@styled
def variogram_figure(
    output: Output, target: str | None = None, imagery: str | None = None
) -> Sheet:
    """The variogram of each model's residuals, with the fit that kriging uses."""
    subject, imagery = _subject(output, target, imagery)
    by_model = subject.table("variograms", imagery=imagery).groupby("model", sort=False)
    fits = {}
    if subject.has("variogram_fits"):
        for fit in rows_with(
            subject.table("variogram_fits"), imagery=imagery, selected=True
        ).itertuples():
            fits[fit.model] = Variogram(fit.shape, fit.nugget, fit.partial_sill, fit.range)
    sheet = Sheet.of(len(by_model), height=2.4)
    for model, lags in by_model:
        lags = lags.dropna(subset="semivariance")
        farthest = span(lags["distance"], 0)[1]
        (metres, unit), fitted = distance_scale(farthest), fits.get(model)
        title = f"{model}: {fitted.model if fitted else 'pure nugget'}"
        axes = sheet.panel(title, f"Distance ({unit})", "Semivariance")
        areas = 5 + 25 * lags["pairs"] / lags["pairs"].max()
        axes.scatter(lags["distance"] / metres, lags["semivariance"], areas, BLUE, lw=0, zorder=3)
        if fitted:
            along = np.linspace(0, farthest, 100)[1:]
            axes.plot(along / metres, fitted(along), color=INK, lw=1)
        elif len(lags):
            mean = np.average(lags["semivariance"], weights=lags["pairs"])
            axes.axhline(mean, color=MUTED, lw=0.8, dashes=(4, 3))
        axes.set(
            xlim=(0, farthest / metres), ylim=(0, span(lags["semivariance"], 0, margin=0.12)[1])
        )
    return sheet


def _subject(output: Output, target: str | None, imagery: str | None) -> tuple[Target, str]:
    subject = Results.open(output).target(target)
    return subject, subject.results.imagery(imagery or subject.summary["imagery"])
