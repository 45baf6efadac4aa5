"""Tick labels and grid lines, drawn cheaply.

Matplotlib builds five artists for every tick, which takes a third of the time of a small chart.
These rulers ask an axis's own locator and formatter, and move one label and one line about.
"""

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, offset_copy

from canopyscale.report.wording import MINUS

MUTED, FAINT = "#5c666c", "#e4e7e9"

_PREFIXES = (1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k"), (0, 1, "")  # from, unit, prefix
_GAP = 4  # points between the axes and their labels


class Ruler(Artist):
    """Takes over the drawing of one axis. The y axis has grid lines."""

    zorder = 0.5

    def __init__(self, axes: Axes, axis: Axis) -> None:
        super().__init__()
        self.axis, self.is_upright = axis, axis is axes.yaxis
        axis.set_visible(False)
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(_short_number)
        if self.is_upright:
            along, gap, align = axes.get_yaxis_transform(), (-_GAP, 0), ("right", "center_baseline")
        else:
            along, gap, align = axes.get_xaxis_transform(), (0, -_GAP), ("center", "top")
        beside = offset_copy(along, axes.figure, *gap, units="points")  # type: ignore[arg-type]
        self.label = Text(color=MUTED, size=8, ha=align[0], va=align[1], transform=beside)
        self.label.set_figure(axes.figure)
        self.line = Line2D([0, 1], [0, 0], color=FAINT, lw=0.6, transform=along)
        axes.add_artist(self)

    def draw(self, renderer: RendererBase) -> None:
        low, high = sorted(self.axis.get_view_interval())
        ticks = self.axis.get_majorticklocs()
        texts = self.axis.get_major_formatter().format_ticks(list(ticks))
        for tick, text in zip(ticks, texts, strict=True):
            if low <= tick <= high:
                self.label.set_text(text)
                self.label.set_position((0, tick) if self.is_upright else (tick, 0))
                self.label.draw(renderer)
                if self.is_upright:
                    self.line.set_ydata([tick, tick])
                    self.line.draw(renderer)

    def get_window_extent(self, renderer: RendererBase | None = None) -> Bbox:
        return self.axis.axes.bbox


def _short_number(value: float, _: object) -> str:
    _, unit, prefix = next(each for each in _PREFIXES if abs(value) >= each[0])
    return f"{round(value / unit, 12):z.6g}{prefix}".replace("e-0", "e-").replace("-", MINUS)
