"""Short jobs that are shared with a helper."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from functools import partial

import pytest

from privaudit.audit.compute.executor import Executor, Needs

LIBRARY = "tabnanny"  # nothing else imports it


def test_a_helper_that_started_early_spares_an_import_and_never_loses_a_job():
    here = os.getpid()
    with Executor(2) as executor:
        executor.start([LIBRARY])
        assert executor.aside(lambda: LIBRARY in sys.modules, LIBRARY)()
        assert LIBRARY not in sys.modules
        assert executor.aside(os.getpid, "sys")() == here
        assert executor.gather([partial(pow, n, 2) for n in range(20)]) == [n**2 for n in range(20)]

        assert executor.aside(threading.Lock().locked, LIBRARY)() is False  # it does not pickle
        with pytest.raises(ZeroDivisionError):
            executor.aside(lambda: 1 / 0, LIBRARY)()
        assert executor.aside(lambda: os.getpid() == here or os._exit(1), LIBRARY)()
        assert executor.aside(os.getpid, LIBRARY)() == here


def test_a_helper_that_has_grown_is_kept_with_all_that_it_has_imported():
    def grow():
        sys.ballast = b"x" * 350_000_000
        time.sleep(1.1)  # until loky looks at its memory
        return os.getpid()

    with Executor(2) as executor:
        executor.start([LIBRARY])
        assert (
            executor.aside(grow, LIBRARY)() == executor.aside(os.getpid, LIBRARY)() != os.getpid()
        )


def test_ctrl_c_does_not_reach_a_helper_that_is_still_starting():
    others = {*multiprocessing.active_children()}
    with Executor(2) as executor:
        executor.start([LIBRARY])
        [helper] = {*multiprocessing.active_children()} - others
        os.kill(helper.pid, signal.SIGINT)
        assert executor.aside(os.getpid, LIBRARY)() == helper.pid
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_helper_with_jobs_on_their_way_ends_quietly():
    for _ in range(5):
        with Executor(2) as executor:
            executor.start([LIBRARY])
            for _ in range(8):
                executor.prime(os.getpid)


def test_a_daemon_starts_no_helpers(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", value=True)
    with Executor(2) as executor:
        executor.prepare(2, Needs())
        assert executor.gather([os.getpid] * 2) == [os.getpid()] * 2


def test_without_helpers_jobs_run_here():
    with Executor(1) as executor:
        executor.start([LIBRARY])
        assert executor.gather([os.getpid, executor.aside(os.getpid, LIBRARY)]) == [os.getpid()] * 2


def test_a_job_does_not_wait_for_a_helper_that_is_still_starting():
    with Executor(2) as executor:
        executor.prepare(2, Needs())
        executor.prime(partial(time.sleep, 60))
        assert executor.gather([os.getpid] * 3) == [os.getpid()] * 3
