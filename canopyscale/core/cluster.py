"""Starting or joining a Dask cluster."""

import logging
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.comm import CommClosedError

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import filesystem, redact
from canopyscale.core.lease import Lease
from canopyscale.core.tasks import current_client
from canopyscale.core.version import __version__

# Dask's sampling profiler logs errors when it meets a frame of numba's compiler.
_SETTINGS = {"distributed.worker.profile.enabled": False}


@contextmanager
def local_cluster(workers: int | None = None, memory: str = "auto") -> Iterator[LocalCluster]:
    """Single-threaded worker processes, one per core by default, that listen on loopback only."""
    # A spawned process imports the main script again, and so would start a cluster of its own,
    # unless that script goes by the name "__main__".
    main = sys.modules["__main__"]
    spec, main.__spec__ = main.__spec__, ModuleSpec("__main__", None)
    try:
        with (
            dask.config.set(_SETTINGS),
            LocalCluster(
                n_workers=workers or CPU_COUNT,
                threads_per_worker=1,
                memory_limit=memory,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                silence_logs=logging.ERROR,
            ) as cluster,
        ):
            yield cluster
    finally:
        main.__spec__ = spec


@contextmanager
def connect(
    scheduler: str | None = None, workers: int | None = None, memory: str = "auto"
) -> Iterator[Client]:
    """A client of the given scheduler, else the current client, else one of a new local cluster."""
    if scheduler:
        try:
            client = Client(scheduler)
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise CanopyscaleError(
                f"Cannot join the scheduler {scheduler}: {error}. Check the address; for tls://, "
                "set the certificates under distributed.comm.tls in Dask's configuration."
            ) from error
        with client:
            yield client
    elif current := current_client():
        yield current
    else:
        with local_cluster(workers, memory) as cluster, Client(cluster) as client:
            yield client


def check_workers(client: Client, inputs: Sequence[str], lease: Lease) -> None:
    """Refuse workers that run another version, or that cannot reach the inputs or the output."""
    if not client.nthreads():
        client.submit(int, pure=False).result()  # an adaptive cluster grows only for a task
    for worker, version in _ask_workers(client, pkgutil.resolve_name, "canopyscale:__version__"):
        if version != __version__:
            found = f"canopyscale {version}" if isinstance(version, str) else "no canopyscale"
            raise CanopyscaleError(
                f"The worker {worker} has {found}, but this is {__version__}. Install the same "
                "version on every worker."
            )
    for worker, fault in _ask_workers(client, _require_access, inputs, lease):
        if fault is not None:
            raise CanopyscaleError(redact(f"The worker {worker} cannot do this study: {fault}"))


def _ask_workers(client: Client, *call: Any) -> list[tuple[str, Any]]:
    """Each worker's answer or exception. One that left meanwhile is no longer our concern."""
    answers, present = client.run(*call, on_error="return"), client.nthreads()
    return [
        (worker, answer)
        for worker, answer in answers.items()
        if worker in present and not isinstance(answer, CommClosedError)
    ]


def _require_access(inputs: Sequence[str], lease: Lease) -> None:
    for url in inputs:
        fs, path = filesystem(url)
        if not fs.exists(path):
            raise CanopyscaleError(f"it cannot see {url}. Put inputs on shared or object storage.")
    lease.require()
