"""When the imagery and the reference were taken."""

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from canopyscale.core.errors import CanopyscaleError
from canopyscale.report.figures.marks import rank_rows, span
from canopyscale.report.figures.sheet import BLUE, RED, Margins, Sheet, styled
from canopyscale.report.results import Output, Results

_MOST_ROWS = 12


@styled
def timeline_figure(output: Output) -> Sheet:
    """The days with a scene in each imagery, above the period of the reference."""
    facts = Results.open(output).facts
    dated = [each for each in facts.imagery if each.days][:_MOST_ROWS]
    if not dated:
        raise CanopyscaleError("The study has no imagery of known dates.")
    measured = facts.reference and facts.reference.period
    names = [each.name for each in dated] + ["reference"] * bool(measured)
    sheet = Sheet(1, across=2, height=round(0.7 + 0.3 * len(names), 1))
    axes = sheet.panel("Dates", margins=Margins(left=1.3, bottom=0.3))
    days = [date2num(each.days) for each in dated]
    for row, each in enumerate(days):
        axes.plot(each, np.full(len(each), row), "|", color=BLUE, ms=10, mew=1)
    if measured:
        days.append(date2num(measured))
        axes.plot(days[-1], [len(dated)] * 2, "s-", color=RED, lw=5, ms=4, solid_capstyle="butt")
    first, last = span(*days, days[0][0] + np.array([-4, 4]))
    axes.set_xlim(first, last)
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    rank_rows(axes, names)
    return sheet
