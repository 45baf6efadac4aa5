"""Importing the libraries once for all local workers, while the command imports them too."""

import multiprocessing
import os
import signal
import sys

_MODULES = ["canopyscale.study.study", "canopyscale.validation.subject"]
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def prepare_workers() -> None:
    """Start the process that local workers are forked from. Call this before importing Dask."""
    if sys.platform != "linux":  # elsewhere, system libraries do not survive a fork
        return
    from multiprocessing import forkserver

    for name in _THREAD_COUNTS:  # Dask sets these only once it is too late for the import
        os.environ.setdefault(name, "1")
    os.environ.setdefault("DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD", "forkserver")
    # Or that process would look for modules in the working folder first.
    os.environ.update(PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join(sys.path))
    multiprocessing.set_forkserver_preload(_MODULES)
    # Ctrl-C is for this process, which stops the others in good order.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    forkserver.ensure_running()
    signal.signal(signal.SIGINT, handler)
