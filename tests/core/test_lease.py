import subprocess
import sys
import threading
import time

import pytest

from canopyscale.core import lease
from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.folder import Folder

HOLD = """
import sys, time
from canopyscale.core.folder import Folder
from canopyscale.core.lease import exclusive
with exclusive(Folder(sys.argv[1])):
    print("held", flush=True)
    time.sleep(120)
"""


def test_a_live_run_is_respected_and_a_killed_one_is_not(tmp_path):
    output = Folder(str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline().strip() == b"held"
            refusal = pytest.raises(CanopyscaleError, match=f"process {other.pid}")
            with refusal, lease.exclusive(output):
                pass
        finally:
            other.kill()
    with lease.exclusive(output) as held:
        assert held.folder.names() == [held.name]
    assert output.names() == []


def test_a_silent_run_on_another_machine_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_EXPIRY", 0.1)
    output = Folder(str(tmp_path))
    output.write_json(".canopyscale/leases/run-1.json", {"host": "node7", "pid": 1, "born": 1})
    with lease.exclusive(output) as held:
        assert held.folder.names() == [held.name]


def test_a_new_run_waits_for_old_tasks_and_bars_late_ones(tmp_path):
    output, events, writing = Folder(str(tmp_path)), [], threading.Event()

    def orphan(old):
        with old.shared():
            writing.set()
            time.sleep(0.5)
            events.append("task ended")

    with lease.exclusive(output) as old:
        threading.Thread(target=orphan, args=[old]).start()
        writing.wait()
    with lease.exclusive(output):
        events.append("run began")
        with pytest.raises(CanopyscaleError, match="taken over"), old.shared():
            events.append("late task")
    assert events == ["task ended", "run began"]
