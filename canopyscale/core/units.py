"""Units of work and their completion records: the one mechanism for resuming.

A unit is done when its record, written after its data, holds its fingerprint. A unit may be made
of parts, which run on the cluster and have records of their own, so a kill loses only the parts
in flight. Parts that cannot be listed beforehand go through `resumable_map`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from canopyscale.core import progress
from canopyscale.core.errors import CanopyscaleError, require_known_format
from canopyscale.core.files import RECORDS, overlapped
from canopyscale.core.folder import Folder
from canopyscale.core.lease import Lease
from canopyscale.core.tasks import parallel_map, stream
from canopyscale.core.version import FORMAT_VERSION, __version__

State = Literal["done", "stale", "left"]


@dataclass(frozen=True)
class Part:
    """A task that stores its own data and returns a few bytes of JSON.

    `fingerprint` holds what this part depends on beyond its unit's layout.
    """

    name: str
    work: Callable[..., Any]
    fingerprint: str = ""


@dataclass(frozen=True)
class Unit:
    """One stored result. Building a unit costs nothing: the work is in its two functions.

    Attributes
    ----------
    name
        Unique in a study and safe as a path, such as "cubes/hls/19LBJ".
    fingerprint
        Of the settings used, the algorithm's version, the upstream fingerprints and input files.
    paths
        The files and folders that it writes, relative to the output folder.
    start
        Runs on the client: prepares the store and returns the parts. A resumed run calls it again.
    finish
        Runs on the client with the parts' results, in order. Returns the unit's JSON summary.
    layout
        What all parts depend on; the fingerprint by default. While it stays the same, finished
        parts are kept. When it changes, `paths` and `scratch` are removed first.
    scratch
        Like `paths`, but the unit is done without them.
    """

    name: str
    fingerprint: str
    paths: tuple[str, ...] = ()
    start: Callable[[], Iterable[Part]] = tuple
    finish: Callable[[list[Any]], Any] = lambda results: None
    layout: str = ""
    scratch: tuple[str, ...] = ()


@dataclass
class _Running:
    unit: Unit
    results: dict[str, Any]
    waiting: int


@dataclass
class _Drafts:
    """Where the unit that is finishing keeps its interim results, and how many lists it has."""

    records: Folder
    fingerprint: str
    lease: Lease | None
    count: int = 0


_drafts: ContextVar[_Drafts | None] = ContextVar("drafts", default=None)


@dataclass(frozen=True)
class Ledger:
    """The completion records of one output folder, written under a run's lease if it has one."""

    output: Folder
    lease: Lease | None = None

    def state(self, unit: Unit) -> State:
        record = _read(self._records(unit), "done.json")
        if record is None:
            return "left"
        is_whole = all(map(self.output.exists, unit.paths))
        return "done" if record["fingerprint"] == unit.fingerprint and is_whole else "stale"

    def states(self, units: Iterable[Unit]) -> list[State]:
        return overlapped(self.state, units, self.output.root)

    def pending(self, units: Sequence[Unit]) -> list[Unit]:
        """Those that are not done. Raises if one would replace something that no run wrote."""
        states = zip(units, self.states(units), strict=True)
        pending = [unit for unit, state in states if state != "done"]
        overlapped(self._refuse_foreign_files, pending, self.output.root)
        return pending

    def summary(self, unit: Unit) -> Any:
        """What `finish` returned for a unit that is done."""
        return self._records(unit).read_json("done.json")["result"]

    def complete(self, units: Sequence[Unit]) -> int:
        """Do the units that are not done, their parts side by side. Returns how many those were."""
        pending = self.pending(units)
        for (running, name), result in stream(self._unfinished_parts(pending)):
            running.results[name] = result
            running.waiting -= 1
            if not running.waiting:
                self._finish(running)
        return len(pending)

    def discard(self, unit: Unit) -> None:
        """Remove a unit's records, then the data that it wrote."""
        records = self._records(unit)
        begun = _read(records, "begun.json")
        if begun is None:
            return
        records.remove("done.json")
        _write(records, "begun.json", "", begun["result"])  # no part outlives a kill in here
        records.remove("parts")
        for path in begun["result"]:
            self.output.remove(path)
        records.remove("begun.json")

    def _refuse_foreign_files(self, unit: Unit) -> None:
        begun = _read(self._records(unit), "begun.json")
        for path in {*unit.paths, *unit.scratch}.difference(begun["result"] if begun else ()):
            if self.output.exists(path):
                raise CanopyscaleError(
                    f"{self.output.url(path)} is in the way, and canopyscale has no record of "
                    "writing it. Move it, or set `output` to another folder."
                )

    def _records(self, unit: Unit) -> Folder:
        return self.output / f"{RECORDS}/records/{unit.name}"

    def _unfinished_parts(self, units: list[Unit]) -> Iterator[tuple[Any, Callable[[], Any]]]:
        for unit in units:
            self._begin(unit)
            records = self._records(unit) / "parts"
            results, unfinished = _recall(unit.start(), records)
            running = _Running(unit, results, len(unfinished))
            if not unfinished:
                self._finish(running)
            for part in unfinished:
                yield (running, part.name), partial(do_part, part, records, self.lease)

    def _begin(self, unit: Unit) -> None:
        records, layout = self._records(unit), unit.layout or unit.fingerprint
        if self.lease:
            self.lease.require()
        begun, done = _read(records, "begun.json"), _read(records, "done.json")
        # A user who deletes a result, finished or not, has deleted its parts' data too.
        expected = begun["result"] if begun else ()
        present = [self.output.exists(path) for path in (unit.paths if done else expected)]
        is_intact = all(present) if done else any(present) or not expected
        if not begun or begun["fingerprint"] != layout or not is_intact:
            self.discard(unit)
            expected = ()
        records.remove("done.json")
        _write(records, "begun.json", layout, sorted({*expected, *unit.paths, *unit.scratch}))

    def _finish(self, running: _Running) -> None:
        unit, records = running.unit, self._records(running.unit)
        drafts = _Drafts(records / "drafts", f"{unit.fingerprint}-{__version__}", self.lease)
        token = _drafts.set(drafts)
        try:
            summary = unit.finish(list(running.results.values()))
        finally:
            _drafts.reset(token)
        _write(records, "done.json", unit.fingerprint, summary)
        if drafts.count:
            records.remove("drafts")


def resumable_map(function: Callable[..., Any], items: Sequence[Any], *shared: Any) -> list[Any]:
    """A `parallel_map` whose results outlive a kill, when a unit's `finish` calls it.

    Results must be JSON; arrays come back as lists when they are recalled. A resumed `finish` must
    make the same calls in the same order.
    """
    drafts = _drafts.get()
    if drafts is None:
        return parallel_map(function, items, *shared)
    drafts.count += 1
    records = drafts.records / str(drafts.count)
    parts = [
        Part(str(number), partial(function, item), drafts.fingerprint)
        for number, item in enumerate(items)
    ]
    results, unfinished = _recall(parts, records)
    tasks = ((part.name, partial(do_part, part, records, drafts.lease)) for part in unfinished)
    results.update(stream(tasks, *shared))
    return list(results.values())


def _recall(parts: Iterable[Part], records: Folder) -> tuple[dict[str, Any], list[Part]]:
    """Every part's result by name, None for those that are still to do, and those parts."""
    names, results, unfinished = records.names(), {}, []
    kept = dict(zip(names, overlapped(partial(_read, records), names, records.root), strict=True))
    for part in parts:
        record = kept.get(f"{part.name}.json")
        is_done = record is not None and record["fingerprint"] == part.fingerprint
        results[part.name] = record["result"] if record and is_done else None
        if not is_done:
            unfinished.append(part)
    progress.report(planned=len(unfinished))
    return results, unfinished


def do_part(part: Part, records: Folder, lease: Lease | None, *shared: Any) -> Any:
    """Do one part on a worker, between the removal of its old record and the new one."""
    with lease.shared() if lease else nullcontext():
        records.remove(f"{part.name}.json")
        result = part.work(*shared)
        _write(records, f"{part.name}.json", part.fingerprint, result)
    return result


def _write(records: Folder, name: str, fingerprint: str, result: Any) -> None:
    record = {"format": FORMAT_VERSION, "fingerprint": fingerprint, "result": result}
    records.write_json(name, record, indent=None)  # only unindented JSON is written in C


def _read(records: Folder, name: str) -> dict[str, Any] | None:
    try:
        record = records.read_json(name)
    except (FileNotFoundError, ValueError):  # a crash of the machine can leave a record empty
        return None
    require_known_format(record["format"], records.url(name))
    return record
