"""A figure of equal panels, each complete in itself, so that a narrow page can stack them.

Margins are fixed, in inches. Matplotlib's layout engines and its placing of titles measure every
label, which would double the time to draw.
"""

import io
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, ClassVar, NamedTuple, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from PIL import Image

from canopyscale.report.drawing import Drawing, Picture
from canopyscale.report.wording import MINUS

P = ParamSpec("P")

INK, MUTED, FAINT = "#20262a", "#5c666c", "#e4e7e9"
# Okabe and Ito's colours, which stay distinct with every common kind of colour blindness.
COLOURS = BLUE, RED, GREEN, ORANGE, *_ = "#0072b2 #d55e00 #009e73 #e69f00 #cc79a7 #56b4e9".split()  # noqa: SIM905
MARKERS = "os^Dv>"

_DPI = 160
_LOSSLESS = {"lossless": True, "quality": 20, "method": 1}
_STYLE = {
    **{key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"},
    "text.color": INK,
    **dict.fromkeys(["axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], MUTED),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size"], 0),
    "font.size": 8.5,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "image.interpolation": "nearest",
}
# Matplotlib's settings are global, and tasks may run on threads.
_LOCK = threading.RLock()


class Margins(NamedTuple):
    left: float = 0.62
    bottom: float = 0.48
    right: float = 0.2
    top: float = 0.36


AROUND_CHART = Margins()
AROUND_RANKING = Margins(left=1.4)
AROUND_MAP = Margins(0.1, 0.66, 0.1)


class Sheet(Figure):
    """`count` panels, `across` in a row, each `height` inches tall."""

    WIDTHS: ClassVar = {2: 4.6, 3: 3.3}

    def __init__(self, count: int, across: int = 3, height: float = 2.7) -> None:
        self.across, self.panel_size = across, (self.WIDTHS[across], height)
        self.titles: list[str] = []
        self.has_maps = False
        rows = max(1, math.ceil(count / across))
        size = self.WIDTHS[across] * min(max(count, 1), across), height * rows
        super().__init__(figsize=size, dpi=_DPI, facecolor="white")
        FigureCanvasAgg(self)

    @classmethod
    def of(cls, count: int, height: float, in_groups_of: int = 0) -> "Sheet":
        """Two or three across, whichever leaves no panel of a group alone in its row."""
        is_even = (in_groups_of if in_groups_of > 1 else count) in (2, 4)
        return cls(count, 2 if is_even else 3, height)

    def panel(self, title: str, x: str = "", y: str = "", margins: Margins = AROUND_CHART) -> Axes:
        """The next panel, with its title and the labels of its axes."""
        self.titles.append(title)
        (width, height), (left, bottom, right, top) = self.panel_size, margins
        axes = self._axes(left, bottom, width - left - right, height - bottom - top)
        self.write(0.1, height - 0.2, plain(title, int(width * 12.5)), weight="bold")
        middle = (left + width - right) / 2, (bottom + height - top) / 2
        if x:
            self.write(middle[0], 0.1, plain(x, int(width * 12)), ha="center", color=MUTED)
        if y:
            turned = {"rotation": 90, "va": "center", "color": MUTED}
            self.write(0.1, middle[1], plain(y, int(height * 12)), **turned)
        _tick(axes)
        axes.yaxis.grid(True)
        return axes

    def map_panel(self, title: str) -> Axes:
        self.has_maps = True
        axes = self.panel(title, margins=AROUND_MAP)
        axes.set_axis_off()
        return axes

    def colour_bar(self, colours: ScalarMappable, label: str) -> None:
        """Under the last panel."""
        width = self.panel_size[0]
        bar = self._axes(0.25, 0.46, 0.6 * width, 0.08)
        ticks = MaxNLocator(4, steps=[1, 2, 5, 10])
        drawn = self.colorbar(colours, bar, orientation="horizontal", ticks=ticks)
        drawn.outline.set_visible(False)
        bar.xaxis.set_major_formatter(_tick_label)
        self.write(0.25, 0.14, plain(label, int(width * 12)), color=MUTED)

    def key(self, patches: Sequence[Patch]) -> None:
        """Named colours, in the place of a colour bar."""
        place = {"loc": "lower left", "bbox_to_anchor": self._place(0.1, 0.3)}
        self.legend(handles=patches, ncols=len(patches), handlelength=1, **place)

    def rule(self, left: float, right: float, y: float) -> None:
        """A line, in the inches of `write`."""
        x, heights = zip(self._place(left, y), self._place(right, y), strict=True)
        self.add_artist(Line2D(x, heights, color=INK, lw=1.5, solid_capstyle="butt"))

    def write(self, x: float, y: float, text: str, **style: Any) -> None:
        """Text at inches from the lower left corner of the last panel."""
        self.text(*self._place(x, y), text, **style)

    def cut(self) -> Drawing:
        """Each panel as an image of its own."""
        with _styled():
            self.canvas.draw()
        whole = Image.frombuffer("RGBA", self.canvas.get_width_height(), self.canvas.buffer_rgba())  # type: ignore[attr-defined]
        width, height = (round(side * _DPI) for side in self.panel_size)
        # Maps are noisy, so that without loss they would make up most of the page.
        options = {"quality": 85, "method": 1} if self.has_maps else _LOSSLESS
        panels = []
        for number, title in enumerate(self.titles):
            top, left = divmod(number, self.across)
            right = min((left + 1) * width, whole.width)
            box = left * width, top * height, right, min((top + 1) * height, whole.height)
            whole.crop(box).convert("RGB").save(encoded := io.BytesIO(), "webp", **options)
            panels.append(Picture(title, width, height, encoded.getvalue()))
        return Drawing(self.across, panels)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _styled():  # ticks are made, and styled, only when a figure is drawn
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(encoded := io.BytesIO(), format="png", dpi=110)
        return encoded.getvalue()

    def _place(self, x: float, y: float) -> tuple[float, float]:
        row, column = divmod(len(self.titles) - 1, self.across)
        (width, height), (whole_width, whole_height) = self.panel_size, self.get_size_inches()
        return (column * width + x) / whole_width, 1 + (y - (row + 1) * height) / whole_height

    def _axes(self, x: float, y: float, width: float, height: float) -> Axes:
        size = (width, height) / self.get_size_inches()
        axes = self.add_axes((*self._place(x, y), *size))
        axes.set_title("", y=1)
        axes.xaxis.set_label_coords(0.5, -0.2)
        axes.yaxis.set_label_coords(-0.2, 0.5)
        return axes


def styled(draw: Callable[P, Sheet]) -> Callable[P, Sheet]:
    """Draw in the report's style, whatever the user's Matplotlib settings are."""

    @wraps(draw)
    def drawn(*arguments: P.args, **options: P.kwargs) -> Sheet:
        with _styled():
            return draw(*arguments, **options)

    return drawn


def plain(name: object, most: int = 22) -> str:
    r"""A user's text, shortened in the middle, that Matplotlib will not take for mathematics.

    >>> plain("US$ per $"), plain("abcdefghij", 7)
    ('US\\$ per \\$', 'abc…hij')
    """
    text = " ".join(str(name).split())
    if len(text) > most:
        text = f"{text[: (most - 1) // 2]}…{text[-(most // 2) :]}"
    return text.replace("$", r"\$")


def legend(axes: Axes, handles: Sequence[Any], names: Sequence[str], across: int = 3) -> None:
    """Between a panel's title and its axes, where it hides no data."""
    axes.legend(
        handles,
        [plain(name, 40 // min(len(names), across)) for name in names],
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=across,
        fontsize=8,
        borderaxespad=0.1,
        borderpad=0.1,
        columnspacing=1,
        handlelength=1.4,
        handletextpad=0.4,
        labelspacing=0.2,
    )


def below_legend(entries: int, across: int = 3, margins: Margins = AROUND_CHART) -> Margins:
    return margins._replace(top=margins.top + 0.15 * math.ceil(entries / across))


@contextmanager
def _styled() -> Iterator[None]:
    with _LOCK, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def _tick(axes: Axes) -> None:
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(_tick_label)


def _tick_label(value: float, _: object) -> str:
    scale, prefix = next(
        each
        for least, *each in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k"), (0, 1, ""))
        if abs(value) >= least
    )
    return f"{round(value / scale, 12):z.6g}{prefix}".replace("-", MINUS)
