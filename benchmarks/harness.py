"""What every benchmark shares: the clock, and the row that it reports."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    """One measurement beside its peer. `ours` and `theirs` are costs in `unit`: less is better.

    `target` is the least acceptable `theirs / ours`; "at most 1.3x decoding" is 1 / 1.3.
    """

    work: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float = math.nan
    target: float | None = None

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        """A line of a Markdown table."""
        cells = [self.work, f"{_rounded(self.ours)} {self.unit}", "", "", ""]
        if self.peer:
            cells[2:4] = f"{self.peer} {_rounded(self.theirs)}", f"{_rounded(self.ratio)}x"
        if self.target:
            cells[4] = (
                f"{_rounded(self.target)}x, {'met' if self.ratio >= self.target else 'missed'}"
            )
        return f"| {' | '.join(cells)} |"


def _rounded(figure: float) -> str:
    return f"{float(f'{figure:.3g}'):,g}"


def cpu_seconds(work: Callable[[], T], repeats: int = 3) -> tuple[float, T]:
    """The least CPU time, over all threads, of several calls, and the last call's result."""
    timings = []
    for _ in range(repeats):
        started = time.process_time()
        result = work()
        timings.append(time.process_time() - started)
    return min(timings), result
