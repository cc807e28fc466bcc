"""Running independent jobs on every core."""

import importlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import cloudpickle
import joblib
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from privaudit.audit.paged import Paged
from privaudit.audit.records import Records
from privaudit.audit.training.recipe import Recipe

T = TypeVar("T")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Executor:
    """This process and `workers - 1` helper processes, which draw jobs from one queue.

    A helper joins in only once it has imported its libraries, so jobs that are quicker than that
    never wait for it.
    """

    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or joblib.cpu_count()
        self._helpers: list[tuple[Any, Any]] = []

    def __enter__(self) -> "Executor":
        return self

    def __exit__(self, *error: object) -> None:
        for pool, _ in self._helpers:
            pool.shutdown(wait=True, kill_workers=True)
        self._helpers.clear()

    def prepare(self, jobs: int, modules: Sequence[str]) -> None:
        """Start helpers for that many jobs, without waiting for them."""
        threads = dict.fromkeys(THREAD_VARIABLES, str(self._threads(jobs)))
        while len(self._helpers) < min(self.workers, jobs) - 1:
            pool = ProcessPoolExecutor(1, env=threads)
            self._helpers.append((pool, pool.submit(_start, os.getpid(), modules)))

    def run(
        self,
        jobs: Sequence[Callable[[], T]],
        done: Callable[[int, T], None],
        *,
        alone: bool = False,
        among: int | None = None,
    ) -> None:
        """Call `done(position, result)` as each job ends: one call at a time, in no fixed order.

        Each job gets its share of the cores `among` that many jobs, by default those given.
        """
        waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
        for position in range(len(jobs)):
            waiting.put(position)
        # For each job that a helper took: None once it is done, or its position if it failed there.
        returned: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        lock, threads = threading.Lock(), self._threads(1 if alone else among or len(jobs))

        def finish(position: int, result: T) -> None:
            with lock:
                done(position, result)

        def assist(pool: Any, started: Any) -> None:
            try:
                started.result()
            except Exception:  # a helper that cannot start leaves its share to the others
                return
            for position in _drain(waiting):
                try:
                    job = cloudpickle.dumps(jobs[position])
                    finish(position, pool.submit(_call, sys.path, job, threads).result())
                except Exception:
                    # It may just not pickle. If the job is at fault, it fails again here.
                    returned.put(position)
                    return
                returned.put(None)

        for helper in [] if alone else self._helpers:
            threading.Thread(target=assist, args=helper, daemon=True).start()
        with limit_threads(threads):
            outstanding = len(jobs)
            for position in _drain(waiting):
                finish(position, jobs[position]())
                outstanding -= 1
            for _ in range(outstanding):
                if (failed := returned.get()) is not None:
                    finish(failed, jobs[failed]())

    def _threads(self, jobs: int) -> int:
        return max(self.workers // max(jobs, 1), 1)


def must_run_alone(recipe: Recipe, records: Records, device: str | None) -> bool:
    """Helpers share neither a GPU nor records that are paged from disk."""
    if isinstance(records.inputs, Paged) or not recipe.uses_torch:
        return isinstance(records.inputs, Paged)
    from privaudit.audit.models.network import choose_device

    return choose_device(device).type != "cpu"


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    torch = sys.modules.get("torch")
    before = torch.get_num_threads() if torch else 0
    with threadpool_limits(count):
        if torch:
            torch.set_num_threads(count)
        try:
            yield
        finally:
            if torch:
                torch.set_num_threads(before)


def _drain(waiting: "queue.SimpleQueue[int]") -> Iterator[int]:
    with suppress(queue.Empty):
        while True:
            yield waiting.get_nowait()


def _start(parent: int, modules: Sequence[str]) -> None:
    def end_with_parent() -> None:  # a killed audit must not leave records in a stray process
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    for module in modules:
        importlib.import_module(module)


def _call(path: list[str], pickled: bytes, threads: int) -> Any:
    sys.path[:] = path  # the job may need the user's own modules, found since this helper started
    job = cloudpickle.loads(pickled)
    with limit_threads(threads):
        return job()
