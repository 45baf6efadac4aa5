"""Starting or joining a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.tasks import current_client


def local_cluster(workers: int | None = None) -> LocalCluster:
    """Single-threaded worker processes, one per core by default, that listen on loopback only."""
    return LocalCluster(
        n_workers=workers or CPU_COUNT,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )


@contextmanager
def connect(scheduler: str | None = None, workers: int | None = None) -> Iterator[Client]:
    """A client of the given scheduler, else the current client, else one of a new local cluster."""
    if scheduler:
        try:
            client = Client(scheduler)
        except (OSError, ValueError) as error:
            raise CanopyscaleError(f"Cannot reach the scheduler {scheduler}: {error}") from error
        with client:
            yield client
    elif current := current_client():
        yield current
    else:
        with local_cluster(workers) as cluster, Client(cluster) as client:
            yield client
