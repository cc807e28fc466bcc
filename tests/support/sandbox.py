"""Driving the command line against a real registry."""

import io
import json
import os
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import mlflow
import pytest

from privaudit.pipelines.cli import main
from privaudit.pipelines.state.workspace import Workspace

QUICK = "--attacks learned --references 4 --workers 1 --skip-advisory"
FILES = "--members members.csv --non-members others.csv --label outcome --id id"
PROJECT = Path(__file__).parents[2]


@dataclass
class Ran:
    code: int
    text: str
    folder: Path | None = None

    @property
    def result(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads((self.folder / "result.json").read_text(), parse_constant=refuse)

    @property
    def finding(self):
        return self.result["findings"][0]


class Sandbox:
    def __init__(self, folder):
        self.folder, self.client, self._audits = folder, mlflow.MlflowClient(), 0

    def run(self, line):
        text = io.StringIO()
        with redirect_stdout(text), redirect_stderr(text), pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        return Ran(ended.value.code, text.getvalue())

    def audit(self, line):
        return self.with_result(f"audit {line}")

    def with_result(self, line):
        self._audits += 1
        out = self.folder / f"out{self._audits}"
        ran = self.run(f"{line} --out {out}")
        return Ran(ran.code, ran.text, out)

    def spawn(self, *words, **options):
        """In a process of its own, with this environment's commands on the path."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, "PATH": path, **options.pop("env", {})}
        env = {name: value for name, value in env.items() if value is not None}
        return subprocess.Popen(
            words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )

    def shell(self, *words, **options):
        process = self.spawn(*words, **options)
        text, _ = process.communicate(timeout=400)
        return Ran(process.returncode, text)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def train(self, name, data, model, more=""):
        self.write(f"{name}.yaml", f"name: {name}\ndata: {data}\nmodel: {model}\n{more}\n")
        return self.run(f"train {name}.yaml")

    def register(self, flavor, name, model=None, **options):
        """With plain MLflow, as a team would that has never heard of privaudit."""
        if flavor == "sklearn":
            options.setdefault("serialization_format", "cloudpickle")
        with mlflow.start_run():
            given = [] if model is None else [model]
            logged = getattr(mlflow, flavor).log_model(
                *given, name="model", registered_model_name=name, pip_requirements=[], **options
            )
        return f"models:/{name}/{logged.registered_model_version}"

    def tags(self, name, version=1):
        return self.client.get_model_version(name, version).tags

    def versions(self, name):
        return self.client.search_model_versions(f"name = '{name}'")


def client():
    return Workspace.open().client
