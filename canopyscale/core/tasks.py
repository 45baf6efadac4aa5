"""Running tasks: on the current Dask cluster, or on Dask's threads when there is none."""

import itertools
import math
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import dask
from dask.system import CPU_COUNT

from canopyscale.core import progress
from canopyscale.core.memory import reuse_freed_memory

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")

# Enough queued tasks to keep a thread busy while the client sends more.
_TASKS_PER_THREAD = 4
_LEAST_TASKS = 32  # so that an adaptive cluster sees a reason to grow
_this_thread = threading.local()


def current_client() -> "Client | None":
    """The client to send work to. A task has none: work that it spawns runs in place."""
    from distributed import default_client

    try:
        return None if _inside_task() else default_client()
    except ValueError:
        return None


def thread_count() -> int:
    """How many tasks can run at once. Use it to size batches, never to shape results."""
    if _inside_task():
        return 1
    client = current_client()
    return max(1, sum(client.nthreads().values())) if client else CPU_COUNT


def parallel_map(function: Callable[..., T], items: Iterable[Any], *shared: Any) -> list[T]:
    """`[function(item, *shared) for item in items]`, in parallel.

    The `shared` values reach each worker once, however many items there are.
    """
    tasks = [partial(function, item) for item in items]
    progress.report(planned=len(tasks))
    results = dict(stream(enumerate(tasks), *shared))
    return [results[index] for index in range(len(tasks))]


def stream(tasks: Iterable[tuple[Any, Callable[..., T]]], *shared: Any) -> Iterator[tuple[Any, T]]:
    """Run `task(*shared)` for each `(tag, task)` and yield `(tag, result)` as they finish.

    Tasks are drawn only as the workers have room, so memory stays flat however many there are.
    """
    client = current_client()
    results = _on_cluster(client, iter(tasks), shared) if client else _on_threads(tasks, shared)
    for tagged_result in results:
        progress.report(finished=1)
        yield tagged_result


def _on_threads(tasks: Iterable[tuple[Any, Any]], shared: tuple[Any, ...]) -> Iterator[Any]:
    if _inside_task():
        yield from ((tag, task(*shared)) for tag, task in tasks)
        return
    waiting = iter(tasks)
    while wave := list(itertools.islice(waiting, 4 * _TASKS_PER_THREAD * CPU_COUNT)):
        delayed = [dask.delayed(_Task(task, shared), name=_key(task))() for _, task in wave]
        yield from zip((tag for tag, _ in wave), dask.compute(*delayed), strict=True)


def _on_cluster(
    client: "Client", tasks: Iterator[tuple[Any, Any]], shared: tuple[Any, ...]
) -> Iterator[Any]:
    from distributed import as_completed

    # A task, unlike scattered data, is rebuilt by the scheduler when its worker dies.
    arguments = _submit(client, partial(tuple, shared)) if shared else ()
    tags: dict[Future, Any] = {}
    running, counted = as_completed(loop=client.loop), -math.inf
    try:
        while True:
            if time.monotonic() > counted + 2:  # the cluster may have grown
                room = max(_LEAST_TASKS, _TASKS_PER_THREAD * thread_count())
                counted = time.monotonic()
            for tag, task in itertools.islice(tasks, max(0, room - len(tags))):
                future = _submit(client, task, arguments)
                tags[future] = tag
                running.add(future)
            if not tags:
                return
            future = next(running)
            yield tags.pop(future), future.result()
    finally:
        if tags and client.status == "running":
            client.cancel(list(tags))


def _submit(client: "Client", task: Callable[..., Any], arguments: Any = ()) -> "Future":
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # shared values are sent once
        return client.submit(_Task(task), arguments, key=_key(task))


def _key(task: Callable[..., Any]) -> str:
    """A name for the dashboard. It is unique because a task that writes must never be reused."""
    while isinstance(task, partial):
        task = task.func
    return f"{getattr(task, '__name__', 'task').strip('_<>')}-{uuid.uuid4().hex}"


class _Task:
    """Hides a call from Dask, which would otherwise search and hash its arguments."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...] = ()) -> None:
        self.function = partial(function, *arguments)

    def __call__(self, arguments: tuple[Any, ...] = ()) -> Any:
        if _on_worker():
            reuse_freed_memory()
        _this_thread.in_task = True
        try:
            return self.function(*arguments)
        finally:
            _this_thread.in_task = False


def _inside_task() -> bool:
    return getattr(_this_thread, "in_task", False) or _on_worker()


def _on_worker() -> bool:
    from distributed.worker import thread_state

    return hasattr(thread_state, "execution_state")
