"""A figure of equal panels, each complete in itself, so that a narrow page can stack them.

Margins are fixed, in inches. Matplotlib's layout engines and its placing of titles measure every
label, which would double the time to draw.
"""

import io
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, ClassVar, NamedTuple, ParamSpec

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import CARETLEFTBASE, CARETRIGHTBASE
from matplotlib.patches import Patch
from PIL import Image

from canopyscale.report.drawing import Drawing, Picture
from canopyscale.report.figures.rulers import MUTED, Ruler

P = ParamSpec("P")
Style = dict[str, Any]  # keywords for Matplotlib

INK = "#20262a"
# Okabe and Ito's colours, which stay distinct with every common kind of colour blindness.
COLOURS = BLUE, RED, GREEN, ORANGE, *_ = "#0072b2 #d55e00 #009e73 #e69f00 #cc79a7 #56b4e9".split()  # noqa: SIM905
MARKERS = "os^Dv>"

_DPI = 160
_STYLE: dict[Any, Any] = {
    **{key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"},
    "text.color": INK,
    "font.size": 8.5,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.borderaxespad": 0,
    "legend.borderpad": 0.1,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.2,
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
AROUND_RANKING = Margins(left=1.45)
AROUND_MAP = Margins(0.1, 0.66, 0.1)


class Sheet(Figure):
    """`count` panels, `across` in a row, each `height` inches tall."""

    WIDTHS: ClassVar = {2: 4.2, 3: 3.3}

    def __init__(self, count: int, across: int = 3, height: float = 2.7) -> None:
        self.across, self.panel_size = across, (self.WIDTHS[across], height)
        self.titles: list[str] = []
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
        axes = self._titled_axes(title, margins)
        (width, height), (left, bottom, right, top) = self.panel_size, margins
        middle = (left + width - right) / 2, (bottom + height - top) / 2
        if x:
            self.write(middle[0], 0.1, plain(x, int(width * 12)), ha="center", color=MUTED)
        if y:
            turned = {"rotation": 90, "va": "center", "color": MUTED}
            self.write(0.1, middle[1], plain(y, int(height * 12)), **turned)
        Ruler(axes, axes.xaxis)
        Ruler(axes, axes.yaxis)
        return axes

    def map_panel(self, title: str) -> Axes:
        axes = self._titled_axes(title, AROUND_MAP)
        axes.set_axis_off()
        return axes

    def colour_bar(self, colours: ScalarMappable, label: str) -> None:
        """Under the last panel. Its pointed ends stand for all values beyond them."""
        width = self.panel_size[0]
        bar = self._axes(0.2, 0.46, 0.6 * width, 0.08)
        values = np.linspace(colours.norm.vmin, colours.norm.vmax, 256)  # type: ignore[arg-type]
        bar.imshow(
            colours.to_rgba(values[None]), extent=(values[0], values[-1], 0, 1), aspect="auto"
        )
        point: Style = {"transform": bar.transAxes, "clip_on": False, "ms": 5.8, "mew": 0}
        ends: dict[float, Any] = {0.0: CARETLEFTBASE, 1.0: CARETRIGHTBASE}
        for end, marker in ends.items():
            bar.add_line(Line2D([end], [0.5], marker=marker, color=colours.cmap(end), **point))
        bar.set_axis_off()
        Ruler(bar, bar.xaxis)
        self.write(0.2, 0.14, plain(label, int(width * 12)), color=MUTED)

    def name_marks(self, marks: Mapping[str, Artist], across: int = 3) -> None:
        """A legend under the first panel's title, where `below_legend` left room for it."""
        corner = 0.1 / self.get_figwidth(), 1 - 0.25 / self.get_figheight()
        most = int(self.panel_size[0] * 14 / min(len(marks), across)) - 4
        names = [plain(name, most) for name in marks]
        place: Style = {"loc": "upper left", "bbox_to_anchor": corner}
        self.legend(list(marks.values()), names, ncols=across, **place)

    def key(self, patches: Sequence[Patch]) -> None:
        """Named colours, in the place of a colour bar."""
        place: Style = {"loc": "lower left", "bbox_to_anchor": self._place(0.1, 0.4)}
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
        panels = []
        for number, title in enumerate(self.titles):
            top, left = divmod(number, self.across)
            right = min((left + 1) * width, whole.width)
            box = left * width, top * height, right, min((top + 1) * height, whole.height)
            whole.crop(box).convert("RGB").save(
                encoded := io.BytesIO(), "webp", quality=90, method=0
            )
            panels.append(Picture(title, width, height, encoded.getvalue()))
        return Drawing(self.across, panels)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _styled():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(encoded := io.BytesIO(), format="png", dpi=110)
        return encoded.getvalue()

    def _place(self, x: float, y: float) -> tuple[float, float]:
        row, column = divmod(len(self.titles) - 1, self.across)
        (width, height), (whole_width, whole_height) = self.panel_size, self.get_size_inches()
        return (column * width + x) / whole_width, 1 + (y - (row + 1) * height) / whole_height

    def _titled_axes(self, title: str, margins: Margins) -> Axes:
        self.titles.append(title)
        (width, height), (left, bottom, right, top) = self.panel_size, margins
        self.write(0.1, height - 0.2, plain(title, int(width * 11.5)), weight="bold")
        return self._axes(left, bottom, width - left - right, height - bottom - top)

    def _axes(self, x: float, y: float, width: float, height: float) -> Axes:
        whole_width, whole_height = self.get_size_inches()
        return self.add_axes((*self._place(x, y), width / whole_width, height / whole_height))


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


def below_legend(entries: int, across: int = 3, margins: Margins = AROUND_CHART) -> Margins:
    return margins._replace(top=margins.top + 0.16 * math.ceil(entries / across))


@contextmanager
def _styled() -> Iterator[None]:
    with _LOCK, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield
