"""Time and memory of the membership check as the records grow, on simulated models.

python -m benchmarks.scale
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.simulation import Leak, simulate
from privaudit.audit.checks.membership.check import check_membership


def measure(records: int) -> tuple[float, float]:
    context = simulate(Leak(1.0), records // 2, records // 2, seed=0)
    started = time.perf_counter()
    check_membership(context)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    print("| Records | Seconds | Peak memory, GiB |\n|---|---|---|")
    for records in parser.parse_args().records:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # the peak is by process
            seconds, memory = fresh.submit(measure, records).result()
        print(f"| {records:,} | {seconds:.1f} | {memory:.2f} |", flush=True)


if __name__ == "__main__":
    main()
