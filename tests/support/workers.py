"""Making sure that a job runs in a helper process."""

import os
import time
from functools import partial

from privaudit.audit.compute.executor import Executor


def in_a_helper(function):
    """What the function gives there. This process waits in its own job, and so takes no other."""
    here, found = os.getpid(), []

    def job():
        if os.getpid() != here:
            return [function()]
        deadline = time.monotonic() + 120
        while not found and time.monotonic() < deadline:
            time.sleep(0.05)
        return []

    with Executor(2) as executor:
        executor.run([partial(job)] * 2, lambda _, result: found.extend(result))
    return found[0]
