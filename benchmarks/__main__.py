"""Run benchmarks beside their peers: `python -m benchmarks [NAME ...]`.

Each `bench_NAME.py` has a `rows()` that yields `Row`s, and raises if the answers disagree.
"""

import sys
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits


def main() -> None:
    available = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
    print("| Work | canopyscale | Peer | Ratio | Target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or available:
        benchmark = import_module(f"benchmarks.bench_{name}")
        with threadpool_limits(1):
            for row in benchmark.rows():
                print(row, flush=True)


if __name__ == "__main__":
    main()
