"""Running independent jobs on every core."""

import importlib
import os
import queue
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import joblib
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from privaudit.audit.compute.imports import use_path
from privaudit.audit.compute.remote import threads_in_workers
from privaudit.audit.data.paged import Paged
from privaudit.audit.data.records import Records
from privaudit.audit.schema.settings import Settings

T = TypeVar("T")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
LIBRARIES = ("privaudit.audit.checks.membership.references", "sklearn.ensemble")
Around = Callable[[], AbstractContextManager[Any]]
AROUND_JOBS: ContextVar[Around] = ContextVar("around_jobs", default=nullcontext)


@contextmanager
def around_jobs(around: Around) -> Iterator[None]:
    """Load and run each job that goes to another process inside `around()`."""
    token = AROUND_JOBS.set(around)
    try:
        yield
    finally:
        AROUND_JOBS.reset(token)


@dataclass(frozen=True)
class Needs:
    """What decides where some jobs can run."""

    torch: bool = False
    paged: bool = False  # their records are read from this process's disk
    whole_machine: bool = False

    @classmethod
    def of(cls, torch: bool, records: Records, device: str | None) -> "Needs":
        gpu = False
        if torch:
            from privaudit.audit.compute.devices import choose_device

            gpu = choose_device(device).type != "cpu"
        return cls(torch, isinstance(records.inputs, Paged), gpu)

    @property
    def alone(self) -> bool:
        """Whether the jobs stay in this process. Helpers share neither a GPU nor paged records."""
        return self.paged or self.whole_machine


class Executor:
    """This process and `workers - 1` helper processes, which draw jobs from one queue.

    A helper joins in only once it has imported its libraries, so jobs that are quicker than that
    never wait for it.
    """

    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or joblib.cpu_count()
        self._helpers: list[tuple[Any, Any]] = []
        self._primers: list[Callable[[], object]] = []
        self._users = 0

    def __enter__(self) -> "Executor":
        self._users += 1
        return self

    def __exit__(self, *error: object) -> None:
        self._users -= 1
        if not self._users:
            self.close()

    def close(self) -> None:
        for pool, _ in self._helpers:
            pool.shutdown(wait=True, kill_workers=True)
        self._helpers.clear()
        self._primers.clear()

    def prepare(self, jobs: int, needs: Needs) -> None:
        """Start helpers for that many jobs, without waiting for them."""
        threads = dict.fromkeys(THREAD_VARIABLES, str(self._threads(jobs)))
        modules = [*LIBRARIES, *(["torch._dynamo"] * needs.torch)]  # optimizers load the compiler
        while not needs.alone and len(self._helpers) < min(self.workers, jobs) - 1:
            pool = ProcessPoolExecutor(1, env=threads)
            started = pool.submit(_start, os.getpid(), tempfile.tempdir, modules)
            self._helpers.append((pool, [started, *map(pool.submit, self._primers)][-1]))

    def prime(self, job: Callable[[], object]) -> None:
        """Have each helper run this before it joins in."""
        self._primers.append(job)
        self._helpers = [(pool, pool.submit(job)) for pool, _ in self._helpers]

    def run(
        self,
        jobs: "Sequence[partial[T]]",
        done: Callable[[int, T], None],
        needs: Needs = Needs(),
        among: int | None = None,
    ) -> None:
        """Call `done(position, result)` as each job ends: one call at a time, in no fixed order.

        Each job gets its share of the cores `among` that many jobs, by default those given.
        """
        self.prepare(len(jobs), needs)
        alone = needs.alone
        waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
        for position in range(len(jobs)):
            waiting.put(position)
        # For each job that a helper took: None once it is done, or its position if it failed there.
        returned: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        lock, threads = threading.Lock(), self._threads(1 if alone else among or len(jobs))

        call = partial(_call, list(sys.path), threads, AROUND_JOBS.get())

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
                    finish(position, pool.submit(call, job).result())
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


def executor_for(settings: Settings) -> Executor:
    if settings.ray is None:
        return Executor(settings.workers)
    from privaudit.audit.compute.cluster import Cluster

    return Cluster(settings.ray, settings.workers, settings.device)


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    torch = sys.modules.get("torch")
    before = torch.get_num_threads() if torch else 0
    with threadpool_limits(count), threads_in_workers(count):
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


def _start(parent: int, temporary: str | None, modules: Sequence[str]) -> None:
    def end_with_parent() -> None:  # a killed audit must not leave records in a stray process
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    tempfile.tempdir = temporary  # the parent's may be private
    # scikit-learn's networks take Ctrl-C as the end of training, and would return half a model.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    for module in modules:
        importlib.import_module(module)


def _call(path: list[str], threads: int, around: Around, pickled: bytes) -> Any:
    use_path(path)  # the job may need the user's own modules, found since this helper started
    with around():
        job = cloudpickle.loads(pickled)
        with limit_threads(threads):
            return job()
