"""Looking into many files while planning, and setting aside those that cannot be read."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from canopyscale.imagery.scenes import UnreadableScene

# These threads wait for storage, so they need no cluster and no cores.
_THREADS = 8


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Item = TypeVar("Item", bound=_Named)
Result = TypeVar("Result")


@dataclass
class Skipper:
    """Stops at an unreadable scene or file, or lists it in `skipped` if the user allows that."""

    allowed: bool
    skipped: list[str] = field(default_factory=list)

    def skip(self, name: str, error: UnreadableScene) -> None:
        if not self.allowed:
            raise UnreadableScene(
                f"Scene {name} cannot be used. {str(error).rstrip('.')}. To go on without such "
                "scenes, set skip_unreadable = true."
            ) from None
        self.skipped.append(name)

    def map(self, look: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`look(item)` for each item that is readable, in order."""
        results = []
        pool = ThreadPoolExecutor(_THREADS)
        try:
            for item, future in [(item, pool.submit(look, item)) for item in items]:
                try:
                    results.append(future.result())
                except UnreadableScene as error:
                    self.skip(item.name, error)
        finally:
            pool.shutdown(cancel_futures=True)
        return results
