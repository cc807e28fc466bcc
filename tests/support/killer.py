"""Runs commands again and again, killing each run at the first step that no run has got past.

    python -m tests.support.killer "COMMAND" …

Each run is a fork of this process, which has loaded the libraries and touched no database.
"""

import os
import shlex
import signal
import sys
from pathlib import Path

import great_expectations  # noqa: F401
import mlflow
import mlflow.sklearn
import mlflow.store.model_registry.sqlalchemy_store
import optuna  # noqa: F401
import skops.io  # noqa: F401

import privaudit.pipelines.commands.erase.command  # noqa: F401
from privaudit.pipelines.cli import main
from privaudit.pipelines.commands.erase import (
    purge,  # noqa: F401
    replacer,  # noqa: F401
)
from privaudit.pipelines.commands.erase.cases import history
from privaudit.pipelines.output import mlflow as logging
from privaudit.pipelines.registry import locations, publish
from privaudit.pipelines.state import store

PASSED = Path("steps.txt")
# Whatever changes something that lasts, and what tells one such step from the next.
STEPS = [
    (history.History, "append", lambda self, what, changes: what),
    (mlflow.MlflowClient, "create_registered_model", lambda self, name, **_: name),
    (
        mlflow.MlflowClient,
        "set_registered_model_tag",
        lambda self, name, tag, value: tag.split(".")[0],
    ),
    (publish, "log_model", lambda *_: ""),
    (mlflow.MlflowClient, "create_model_version", lambda *_, **__: ""),
    (store.Store, "put", lambda *_: ""),
    (logging, "log_result", lambda run, result: result.kind),
    (locations, "delete", lambda client, location: Path(location).name),
    (mlflow.MlflowClient, "delete_logged_model", lambda *_: ""),
    (mlflow.MlflowClient, "delete_model_version", lambda *_: ""),
]


def die_after(owner, name, label, command):
    real = getattr(owner, name)

    def step(*args, **kwargs):
        returned, line = real(*args, **kwargs), f"{command} {name} {label(*args, **kwargs)}"
        if line not in (done := PASSED.read_text().splitlines()):
            PASSED.write_text("\n".join([*done, line]))
            os.kill(os.getpid(), signal.SIGKILL)
        return returned

    setattr(owner, name, step)


if __name__ == "__main__":
    PASSED.touch()
    for words in map(shlex.split, sys.argv[1:]):
        code = -signal.SIGKILL
        while code == -signal.SIGKILL:
            if not (child := os.fork()):
                for one in STEPS:
                    die_after(*one, words[0])
                main(words)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code:
            sys.exit(code)
