"""Run a study on workers that are Slurm jobs. See docs/deploy.md."""

import argparse
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client

from canopyscale import CanopyscaleError, Study


def cluster_options(minutes: int) -> dict[str, Any]:
    """Jobs of one worker each, which leave before their wall time and admit no strangers."""
    seconds = 60 * minutes
    return {
        "job_name": "canopyscale",
        "cores": 1,
        "processes": 1,
        "memory": "2GB",
        "job_mem": "2304M",  # the worker and the nanny that restarts it
        "walltime": str(minutes),
        "log_directory": "slurm-logs",
        # A new certificate for each run. Workers read its key from a file only its owner can open.
        "security": True,
        "shared_temp_directory": "~",
        # Dask's HTTP routes ask for no certificate, and a node's other users can reach loopback.
        "scheduler_options": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "job_script_prologue": [
            *dask.config.get("jobqueue.slurm.job-script-prologue", []),
            "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'",
        ],
        "worker_extra_args": [
            "--no-dashboard",
            "--dashboard-address=127.0.0.1:0",
            f"--lifetime={0.8 * seconds:.0f}s",
            f"--lifetime-stagger={0.05 * seconds:.0f}s",
        ],
    }


@contextmanager
def slurm_client(workers: int, minutes: int) -> Iterator[Client]:
    """A client of `workers` jobs, each of which is replaced when it ends."""
    from dask_jobqueue import SLURMCluster

    with (
        dask.config.set({"distributed.scheduler.http.routes": []}),
        SLURMCluster(n_workers=workers, **cluster_options(minutes)) as cluster,
        Client(cluster) as client,
    ):
        finished = threading.Event()

        def replace_ended_jobs() -> None:
            # `adapt` would not: it counts an ended job as planned until its target changes.
            while not finished.wait(5):
                cluster.scale(workers)

        keeper = threading.Thread(target=replace_ended_jobs, daemon=True)
        keeper.start()
        try:
            yield client
        finally:
            finished.set()
            keeper.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", help="the study file")
    parser.add_argument("--workers", type=int, default=20, help="jobs at a time (default 20)")
    parser.add_argument("--minutes", type=int, default=240, help="a job's wall time (default 240)")
    arguments = parser.parse_args()
    if min(arguments.workers, arguments.minutes) < 1:
        parser.error("--workers and --minutes must be at least 1")
    try:
        study = Study.from_file(arguments.study)
        with slurm_client(arguments.workers, arguments.minutes):
            print(study.run())
    except CanopyscaleError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
