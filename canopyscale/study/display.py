"""Progress, one line for each stage, in a terminal, a notebook or a job's log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from canopyscale.core import progress

_BAR = 24
_LOG_EVERY, _REDRAW_EVERY = 60.0, 0.2  # seconds


class StageLine:
    """Counts a stage's tasks. Tasks are planned as the stage goes, so the total can grow."""

    def __init__(self, stage: str, draw: Callable[[str], object], every: float) -> None:
        self.stage, self.draw, self.every = stage, draw, every
        self.planned = self.finished = self.units = self.computed = 0
        self.started = self.drawn = time.monotonic()

    def __call__(self, planned: int, finished: int) -> None:
        self.planned += planned
        self.finished += finished
        if time.monotonic() - self.drawn > self.every:
            self.drawn, total = time.monotonic(), max(self.planned, self.finished, 1)
            bar = ("#" * (_BAR * self.finished // total)).ljust(_BAR, ".")
            self.draw(self.text(f"{bar} {self.finished:,} of {total:,} tasks"))

    def text(self, state: str) -> str:
        seconds = time.monotonic() - self.started
        clock = f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:,.0f} min"
        return f"{self.stage:<12}{state}, {clock}"


class Display:
    """Writes to standard error, so that results can be piped."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)

    def say(self, text: str) -> None:
        if not self.console.is_jupyter:
            self.console.print(text, soft_wrap=True)
        elif not self.console.quiet:
            print(text)

    @contextmanager
    def stage(self, name: str) -> Iterator[StageLine]:
        with self._pen() as (draw, every):
            line = StageLine(name, draw, every)
            token = progress.watcher.set(line)
            try:
                yield line
            finally:
                progress.watcher.reset(token)
        if line.units:
            self.say(line.text("done") if line.computed else f"{name:<12}up to date")

    @contextmanager
    def _pen(self) -> Iterator[tuple[Callable[[str], object], float]]:
        if self.console.is_jupyter and not self.console.quiet:
            yield (lambda text: print(text, end="\r", flush=True)), _REDRAW_EVERY
            print(" " * 80, end="\r")
        elif self.console.is_terminal:
            with Live(console=self.console, transient=True) as live:
                yield (lambda text: live.update(Text(text))), _REDRAW_EVERY
        else:
            yield self.say, _LOG_EVERY
