"""What a passing LeNet costs on 10,000 CIFAR-10 images: by `fix`, by stopping early, by DP-SGD.

python -m benchmarks.fix_networks --data FOLDER
python -m benchmarks.fix_networks early private --data FOLDER

Accuracy is on CIFAR-10's test images, which no training, search or audit sees.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd

from benchmarks import targets
from benchmarks.registry import print_header, print_row, scratch_registry
from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.run import run_audit
from privaudit.audit.schema.result import ModelInfo, Result
from privaudit.audit.schema.settings import Settings
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.defences import EPSILONS
from privaudit.audit.training.recipe import Run
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.readers.pictures import decode

TASK = Classification(tuple(range(10)))
USUAL_STOP, TEAM_EPOCHS = 3, 30
PRIVATE = {"epochs": 10, "learning_rate": 0.004, "schedule": "ramp"}  # as the search would train


@dataclass(frozen=True)
class Bench:
    setting: targets.Setting
    test: Records
    workers: int | None
    keep: Path | None

    def row(
        self, name: str, predict: Callable[..., Any], result: Result | None, started: float | None
    ) -> None:
        right = np.argmax(predict(self.test.inputs), axis=1) == self.test.labels
        cells = ["", "", ""]
        if result is not None:
            found = next(one for one in result.findings if one.check == "membership").metrics
            auc, tpr = (found[metric].value for metric in ("auc", "tpr_at_fpr_0.01"))
            cells = [result.verdict, f"{auc:.3f}", f"{tpr:.1%}"]
        seconds = "" if started is None else f"{time.perf_counter() - started:.0f}"
        print_row(name, f"{right.mean():.1%}", *cells, seconds)

    def fix(self) -> None:
        """The real command, on a model from a plain loop that was logged with plain MLflow."""
        x, y, member = self.setting.x, self.setting.y, self.setting.member
        started = time.perf_counter()
        model = self.setting.train(x[member], y[member], 0)
        with scratch_registry():
            np.savez("in.npz", x=x[member], y=y[member])
            np.savez("out.npz", x=x[~member], y=y[~member])
            mlflow.pytorch.log_model(
                model, name="m", registered_model_name="m", input_example=x[:2], pip_requirements=[]
            )
            self.row("Original", mlflow.pyfunc.load_model("models:/m/1").predict, None, started)
            out = self.keep or Path("out")
            line = "-m privaudit fix models:/m/1 --members in.npz --non-members out.npz"
            more = ["--workers", str(self.workers)] if self.workers else []
            started = time.perf_counter()
            words = [sys.executable, *line.split(), "--max-loss", "0.2", "--out", str(out), *more]
            subprocess.run(words, stdout=sys.stderr, check=True)
            result = Result.model_validate_json((out / "result.json").read_text())
            changes = json.loads(result.model_dump_json())["fix"]["changes"]
            new = mlflow.pyfunc.load_model("models:/m/2")
            self.row(f"`fix`: {changes}", new.predict, result, started)

    def early(self) -> None:
        """The team's own training, for more epochs while it passes or for fewer until it does."""
        epochs = USUAL_STOP
        first = self.passes(f"Stopped after {epochs} epochs", {"epochs": epochs})
        while 0 < (epochs := epochs + (1 if first else -1)) < TEAM_EPOCHS:
            if self.passes(f"Stopped after {epochs} epochs", {"epochs": epochs}) != first:
                break

    def private(self) -> None:
        for epsilon in EPSILONS:
            if self.passes(f"DP-SGD, epsilon {epsilon:g}", PRIVATE | {"dp": {"epsilon": epsilon}}):
                break

    def passes(self, name: str, parameters: dict[str, Any]) -> bool:
        """Train the kind `lenet`, whose defaults are the team's loop, and audit it."""
        everyone, member = Records(self.setting.x, self.setting.y), self.setting.member
        members, recipe = everyone.take(member), recipe_for("lenet", parameters, TASK)
        started = time.perf_counter()
        model = TASK.bind(recipe.fit(members, Run(0)), members.inputs)
        settings = Settings(workers=self.workers, skip_advisory=True, full_references=True)
        context = Context(model, members, everyone.take(~member), recipe, settings)
        result = run_audit(context, ModelInfo(name=name), []).result
        self.row(name, model, result, started)
        return result.verdict == "pass"


def unseen_images(data: Path) -> Records:
    table = pd.read_parquet(path := data / "cifar10/test.parquet")
    images = decode((cell["bytes"] for cell in table.image), len(table), Data(), path)
    return Records(np.asarray(images), pd.factorize(table.label, sort=True)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", choices=["fix", "early", "private", []])
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), help="for fix's report")
    given = parser.parse_args()
    bench = Bench(targets.lenet(given.data), unseen_images(given.data), given.workers, given.out)
    print_header("Model", "Accuracy", "Verdict", "AUC", "TPR at 1% FPR", "Seconds")
    for way in given.ways or ["fix", "early", "private"]:
        getattr(bench, way)()


if __name__ == "__main__":
    main()
