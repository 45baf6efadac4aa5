"""How long work reports its progress, without knowing who watches."""

from collections.abc import Callable
from contextvars import ContextVar

# Called with the number of tasks that were just planned and the number that just finished.
Watcher = Callable[[int, int], None]

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def report(*, planned: int = 0, finished: int = 0) -> None:
    if notify := watcher.get():
        notify(planned, finished)
