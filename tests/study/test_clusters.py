"""Studies on separate scheduler and worker processes: object storage, TLS, faults."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from distributed.security import Security
from pandas.testing import assert_frame_equal

import canopyscale as cs
from canopyscale.core.cluster import local_cluster
from canopyscale.core.folder import Folder
from canopyscale.core.mgrs import tile_grid
from canopyscale.core.store import Layer, RasterStore
from canopyscale.study.stages import STAGES
from tests.study.helpers import COMMAND, assert_same_results, command, edit

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def process(arguments, **options):
    """A process in a group of its own, all of which is killed afterwards."""
    options = {"stderr": subprocess.DEVNULL, "stdout": subprocess.DEVNULL} | options
    with subprocess.Popen(arguments, start_new_session=True, **options) as started:
        try:
            yield started
        finally:
            with suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client of `dask scheduler`, with two `dask worker` processes that nannies restart."""
    folder = tmp_path_factory.mktemp("cluster")
    meeting = ["--scheduler-file", str(folder / "scheduler.json"), *LOOPBACK]
    with ExitStack() as stack:
        for role in ["scheduler", "--port", "0"], ["worker", "--nworkers", "2", "--nthreads", "1"]:
            stack.enter_context(process([*DASK, *role, *meeting], cwd=folder))
        with Client(scheduler_file=meeting[1], set_as_default=False, timeout=90) as client:
            client.wait_for_workers(2, timeout=90)
            yield client


@pytest.fixture
def bucket():
    if "CANOPYSCALE_TEST_S3" not in os.environ:
        pytest.skip("CANOPYSCALE_TEST_S3 names no S3 server")
    import s3fs

    name = f"test-{uuid.uuid4().hex}"
    s3fs.S3FileSystem().mkdir(name)
    return f"s3://{name}"


def test_inputs_and_output_on_s3_equal_the_local_run(
    simulated, finished, cluster, bucket, tmp_path
):
    import s3fs

    s3fs.S3FileSystem().put(f"{simulated}/", f"{bucket}/in/", recursive=True)
    (tmp_path / "study.toml").write_text((simulated / "study.toml").read_text())
    path = edit(tmp_path, '"out"', f'"{bucket}/out"')
    edit(tmp_path, '"scenes"', f'"{bucket}/in/scenes"', '"height.tif"', f'"{bucket}/in/height.tif"')
    ended = command("run", path, "--scheduler", cluster.scheduler.address)
    assert ended.returncode == 0, ended.stderr
    assert os.listdir(tmp_path) == ["study.toml"]
    assert_same_results(finished / "out", f"{bucket}/out")
    assert cs.Study.from_file(path).run(quiet=True).computed == {}


def test_a_block_of_many_variables_takes_one_request_for_each(bucket, monkeypatch):
    import s3fs

    store, names = RasterStore(f"{bucket}/a.zarr"), [f"v{number}" for number in range(30)]
    grid, block = tile_grid("19LBJ")[:8, :8], np.s_[0:8, 0:8]
    store.declare(grid, dict.fromkeys(names, Layer("int16", -1)), (8, 8))
    call, requests = s3fs.S3FileSystem._call_s3, []

    def counted(self, method, *arguments, **options):
        requests.append(method)
        return call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    store.write({name: np.full((8, 8), number) for number, name in enumerate(names)}, block)
    assert [values[0, 0] for values in store.blocks().read(names, block)] == list(range(30))
    assert requests.count("put_object") == 30
    assert requests.count("get_object") <= 32


def test_a_run_survives_kills_in_every_stage(simulated, finished, cluster, tmp_path):
    """CANOPYSCALE_TEST_KILLS sets how many kills there are."""
    chance, kills, rounds = random.Random(0), int(os.environ.get("CANOPYSCALE_TEST_KILLS", 3)), 0
    while kills > 0:
        folder = shutil.copytree(simulated, tmp_path / f"round{(rounds := rounds + 1)}")
        run = [*COMMAND, "run", folder / "study.toml", "--scheduler", cluster.scheduler.address]
        chosen = chance.sample(list(STAGES), min(kills, len(STAGES)))
        waiting = [stage for stage in STAGES if stage in chosen]
        while waiting:
            with process(run) as client:
                while waiting and client.poll() is None:
                    if not _has_begun(folder / "out", waiting[0]):
                        time.sleep(0.005)
                        continue
                    time.sleep(chance.uniform(0, 0.15))
                    stage, victim = waiting.pop(0), ("client", "worker")[(kills + rounds) % 2]
                    if client.poll() is None:
                        kills -= 1
                        print(f"killing the {victim} during {stage}")
                        _kill(client, cluster, victim, chance)
                assert client.wait(300) in (0, -signal.SIGKILL)
        ended = subprocess.run(run, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        assert_same_results(finished / "out", folder / "out")


def _has_begun(output, stage):
    name = {"model": "models", "maps": "predictions"}.get(stage, stage)
    return (output / ".canopyscale/records" / name).exists()


def _kill(client, cluster, victim, chance):
    if victim == "client":
        client.kill()
        client.wait()
        return
    cluster.wait_for_workers(1, timeout=90)
    os.kill(chance.choice(sorted(cluster.run(os.getpid).values())), signal.SIGKILL)


def test_ctrl_c_stops_a_local_cluster_and_the_next_run_finishes(fresh, finished, client):
    with process([*COMMAND, "run", fresh / "study.toml"], stderr=subprocess.PIPE) as run:
        while not _has_begun(fresh / "out", "features"):
            assert run.poll() is None
            time.sleep(0.01)
        children = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(120) != 0
        assert not psutil.wait_procs(children, timeout=30)[1]
    cs.Study.from_file(fresh / "study.toml").run(quiet=True)
    assert_same_results(finished / "out", fresh / "out")


@contextmanager
def patched_workers(client, change):
    client.run(change)
    try:
        yield
    finally:
        client.restart_workers(list(client.nthreads()))
        client.wait_for_workers(2, timeout=90)


def test_a_full_disk_loses_only_the_work_in_flight(fresh, finished, cluster):
    def refuse_large_files():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))

    run = partial(cs.Study.from_file(fresh / "study.toml").run, scheduler=cluster.scheduler.address)
    with patched_workers(cluster, refuse_large_files), pytest.raises(OSError, match="too large"):
        run()
    run()
    assert_same_results(finished / "out", fresh / "out")


def test_a_storage_outage_loses_only_the_work_in_flight(fresh, finished, bucket, cluster):
    def fail_from_the_features_on():
        import s3fs

        call, is_down = s3fs.S3FileSystem._call_s3, []

        async def flaky(self, method, *arguments, **options):
            is_down.extend([True] * ("out/features/" in options.get("Key", "")))
            if is_down:
                raise ConnectionError("The storage is down")
            return await call(self, method, *arguments, **options)

        s3fs.S3FileSystem._call_s3 = flaky

    study = cs.Study.from_file(edit(fresh, '"out"', f'"{bucket}/out"'))
    run = partial(study.run, "samples", scheduler=cluster.scheduler.address)
    with (
        patched_workers(cluster, fail_from_the_features_on),
        pytest.raises(OSError, match="down"),
    ):
        run()
    assert set(run().computed) == {"features", "reference", "samples"}
    samples = (Folder(url) for url in (f"{finished}/out", f"{bucket}/out"))
    assert_frame_equal(*(each.read_table("samples/hls.parquet") for each in samples))


def test_unfit_workers_are_reported_before_work_starts(fresh, cluster):
    def pretend_to_be_old():
        import canopyscale

        canopyscale.__version__ = "0.0.1"

    def lose_the_disk():
        from fsspec.implementations.local import LocalFileSystem

        LocalFileSystem.exists = lambda self, path: False

    study = cs.Study.from_file(fresh / "study.toml")
    for change, message in (pretend_to_be_old, r"has canopyscale 0\.0\.1"), (lose_the_disk, "see"):
        with patched_workers(cluster, change), pytest.raises(cs.CanopyscaleError, match=message):
            study.run(scheduler=cluster.scheduler.address)
    assert not Path(fresh / "out/cubes").exists()


def test_a_tls_cluster_works(fresh):
    security = Security.temporary()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "security": security}
    with LocalCluster(n_workers=1, protocol="tls", **options) as tls, Client(tls):
        assert tls.scheduler_address.startswith("tls://")
        assert cs.Study.from_file(fresh / "study.toml").run("cubes").computed == {"cubes": 2}


def test_a_local_cluster_listens_on_loopback_only():
    with local_cluster(workers=1):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for member in family for each in member.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
