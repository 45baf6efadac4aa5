"""One run at a time in an output folder, with no lock that a killed run could leave behind.

Whoever writes there, a run or one of its tasks, keeps a small file fresh while it works. A new run
refuses to start beside a live run, waits for the tasks that a dead one left running, and removes
the files of the dead. This needs only storage that lists what was just written, as S3 does.
"""

import itertools
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import RECORDS
from canopyscale.core.folder import Folder

_BEAT = 5.0  # seconds between signs of life
_EXPIRY = 30.0  # silence after which a holder on another machine counts as dead


@dataclass(frozen=True)
class Lease:
    """A run's right to write. It travels to the run's tasks."""

    folder: Folder
    name: str

    def require(self) -> None:
        if not self.folder.exists(self.name):
            raise CanopyscaleError(
                f"{socket.gethostname()} cannot see this run's mark in {self.folder.root}. Either "
                "it does not share the output folder (use shared or object storage), or another "
                "run has taken over."
            )

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Keep the next run waiting while a task writes."""
        with _showing_life(self.folder, "task"):
            self.require()
            yield


@contextmanager
def exclusive(output: Folder) -> Iterator[Lease]:
    """Hold the output folder for one run."""
    folder = output / f"{RECORDS}/leases"
    for _ in range(3):
        with _showing_life(folder, "run") as name:
            rival = _living(folder, "run", besides=name)
            if not rival:
                while _living(folder, "task"):
                    time.sleep(0.2)
                yield Lease(folder, name)
                return
        time.sleep(random.random() / 2)  # two runs that start together must not both give way
    raise CanopyscaleError(
        f"Another run (process {rival['pid']} on {rival['host']}) is writing to {output.root}. "
        "Wait for it, or stop it."
    )


@contextmanager
def _showing_life(folder: Folder, role: str) -> Iterator[str]:
    name, stop = f"{role}-{uuid.uuid4().hex}.json", threading.Event()
    holder = {"host": socket.gethostname(), "pid": os.getpid(), "born": _birth(os.getpid())}

    def beat() -> None:
        for count in itertools.count(1):
            if stop.wait(_BEAT):
                return
            with suppress(Exception):  # an outage is for the work itself to report
                if folder.exists(name):
                    folder.write_json(name, holder | {"beat": count})

    folder.write_json(name, holder)
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield name
    finally:
        stop.set()
        heart.join()
        with suppress(Exception):  # a file that stays is removed by the next run
            folder.remove(name)


def _living(folder: Folder, role: str, besides: str = "") -> dict[str, Any]:
    """Any live holder in this role, or {}. The files of dead ones are removed."""
    names = [name for name in folder.names() if name.startswith(role) and name != besides]
    silent = {name: _holder(folder, name) for name in names}
    deadline = time.monotonic() + _EXPIRY
    while silent:
        for name, first in list(silent.items()):
            holder = _holder(folder, name)
            is_here = holder.get("host") == socket.gethostname()
            if holder and (_birth(holder["pid"]) == holder["born"] if is_here else holder != first):
                return holder
            if is_here or not holder or time.monotonic() > deadline:
                folder.remove(name)
                del silent[name]
        time.sleep(0.5 if silent else 0)
    return {}


def _holder(folder: Folder, name: str) -> dict[str, Any]:
    try:
        return folder.read_json(name)
    except (FileNotFoundError, ValueError):
        return {}


def _birth(pid: int) -> int | None:
    """When a running process started, which tells it from a later one with the same number."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Counted from boot, because setting the clock shifts both times alike.
        return round((process.create_time() - psutil.boot_time()) * 100)
    except psutil.Error:
        return None
