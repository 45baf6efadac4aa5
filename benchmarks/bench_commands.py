"""What a new user waits for: the help, and the demos with and without compiled kernels."""

import os
import tempfile
from collections.abc import Iterator

from benchmarks.harness import Row
from benchmarks.whole_runs import CANOPYSCALE, measure


def rows() -> Iterator[Row]:
    quickest = min(measure(*CANOPYSCALE, "--help").wall for _ in range(3))
    yield Row("`--help`", "s wall", quickest, "allowed", 0.5, 1)
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | {"NUMBA_CACHE_DIR": f"{scratch}/kernels"}
        for work, allowed, arguments in (
            ("Demo, cold kernel cache", 120, [f"{scratch}/cold"]),
            ("Demo", 45, [f"{scratch}/warm"]),
            ("Plantation demo", 45, [f"{scratch}/plantation", "--study", "eucalyptus"]),
        ):
            wall = measure(*CANOPYSCALE, "demo", *arguments, env=env).wall
            yield Row(work, "s wall", wall, "allowed", allowed, 1)
