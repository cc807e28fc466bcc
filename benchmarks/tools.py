"""privaudit and the tools that it is compared with, each run on one trained target."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
from scipy import special
from torch import nn

from benchmarks.targets import Setting
from privaudit.audit.stats.roc import Roc

Row = dict[str, Any]
Timed = tuple[dict[str, Any], float]  # a result, and the seconds of the whole command
ANSWERS, FILES = "answers", "files"
ON_OUR_REFERENCES = {"rmia_online": "RMIA, online", "lira_online": "LiRA, online"}


def row(tool: str, models: int, seconds: float, roc: Roc) -> Row:
    return {
        "holds": ANSWERS,
        "tool": tool,
        "models": models,
        "seconds": seconds,
        "auc": roc.auc,
        "tpr": float(roc.tpr_at(0.01)),
    }


@contextmanager
def registered(setting: Setting, target: Any) -> Iterator[Callable[..., Timed]]:
    """Log the target with plain MLflow and no recipe. Gives a function that audits it."""
    with tempfile.TemporaryDirectory() as name:
        folder, uri = Path(name), f"sqlite:///{name}/mlflow.db"
        setting.table[: setting.members].to_parquet(folder / "members.parquet")
        setting.table[setting.members :].to_parquet(folder / "others.parquet")
        mlflow.set_tracking_uri(uri)
        experiment = mlflow.create_experiment("benchmark", str(folder / "mlruns"))
        with mlflow.start_run(experiment_id=experiment):
            common = {"name": "model", "registered_model_name": "target", "pip_requirements": []}
            if isinstance(target, nn.Module):
                mlflow.pytorch.log_model(
                    target, input_example=np.zeros_like(setting.x[:2]), **common
                )
            else:
                mlflow.sklearn.log_model(target, serialization_format="cloudpickle", **common)
        files = "--members members.parquet --non-members others.parquet --label label --id id"
        command = [sys.executable, "-m", "privaudit", "audit", "models:/target/1", *files.split()]
        env = {**os.environ, "MLFLOW_TRACKING_URI": uri, "PRIVAUDIT_HOME": str(folder / "home")}

        def run(*options: str) -> Timed:
            started = time.perf_counter()
            subprocess.run(
                [*command, "--out", ".", "--exit-zero", *options],
                cwd=folder,
                env=env,
                check=True,
                stdout=sys.stderr,
            )
            return json.loads((folder / "result.json").read_text()), time.perf_counter() - started

        yield run


def audit(setting: Setting, target: Any, *options: str) -> Timed:
    """The whole command, with an empty cache."""
    with registered(setting, target) as run:
        return run(*options)


def privaudit(setting: Setting, target: Any, seed: int) -> Iterator[Row]:
    """The default audit, cold and cached, and the files alone. Then the peers at equal cost."""
    with registered(setting, target) as run:
        cold, cached, alone = (
            run("--seed", str(seed), *more) for more in ((), (), ("--checks", "model_file"))
        )

    def of(tool: str, timed: Timed, check: str, attack: str | None = None) -> Row:
        result, seconds = timed
        found = next(one for one in result["findings"] if one["check"] == check)
        if attack is not None:
            found = next(one for one in found["attacks"] if one["name"] == attack)
        return {
            "holds": FILES if check == "model_file" else ANSWERS,
            "tool": tool,
            "models": result["cost"]["references_trained"],
            "seconds": seconds,
            "auc": found["metrics"]["auc"]["value"],
            "tpr": found["metrics"]["tpr_at_fpr_0.01"]["value"],
        }

    yield of("privaudit", cold, "membership")
    for attack, name in ON_OUR_REFERENCES.items():
        yield of(f"{name} (tuned, on our references)", cold, "membership", attack)
    yield from plain(setting, target, seed, cold[1])
    yield of("privaudit", cold, "model_file")
    yield of("privaudit (references cached)", cached, "model_file")
    yield of("privaudit (--checks model_file)", alone, "model_file")


def plain(setting: Setting, target: Any, seed: int, budget: float) -> Iterator[Row]:
    """RMIA and LiRA from their papers, with full references on two cores for `budget` seconds."""
    rng, rows = np.random.default_rng(seed), np.arange(len(setting.y))

    def on_label(model: Any) -> np.ndarray:
        return setting.probabilities(model)[rows, setting.y]

    def reference(chosen: np.ndarray, number: int) -> np.ndarray:
        return on_label(setting.fit(chosen, number)[0])

    started, halves, others = time.perf_counter(), [], []
    with ThreadPoolExecutor(1 if isinstance(target, nn.Module) else 2) as pool:
        while (seconds := time.perf_counter() - started) < budget:
            half = rng.permutation(len(rows)) < len(rows) / 2
            halves += [half, ~half]
            others += pool.map(reference, halves[-2:], rng.integers(1000, 2**31, 2).tolist())
    own, inside, chance, count = on_label(target), np.array(halves), np.array(others), len(others)

    def side_mean(values: np.ndarray, side: np.ndarray) -> np.ndarray:
        return (values * side).sum(axis=0) / side.sum(axis=0)

    floor = 1e-12 if isinstance(target, nn.Module) else 1e-3
    signal, signals = (special.logit(p.clip(floor, 1 - floor)) for p in (own, chance))
    lira = np.zeros(len(rows))
    for sign, side in ((-1, inside), (1, ~inside)):
        mean = side_mean(signals, side)
        lira += sign * (signal - mean) ** 2 / (((signals - mean)[side] ** 2).mean() or 1)
    scores = {
        "RMIA, offline": own / (0.65 * side_mean(chance, ~inside) + 0.35),  # a = 0.3
        "RMIA, online": own / (chance.mean(axis=0) + 1e-12),
        "LiRA, online": lira,
    }
    yield row("Loss threshold", 0, 0.0, Roc.of(own, setting.member))
    for name, score in scores.items():
        yield row(name, count, seconds, Roc.of(score, setting.member))


def sacroml(setting: Setting, target: Any, seed: int) -> Iterator[Row]:
    """Its default LiRA. Not for a network, where its 100 models would take an hour."""
    from sacroml.attacks.likelihood_attack import LIRAAttack
    from sacroml.attacks.target import Target

    if isinstance(target, nn.Module):
        return
    logging.getLogger("sacroml").setLevel(logging.ERROR)
    x, y, member = setting.x, setting.y, setting.member
    given = Target(
        model=target, X_train=x[member], y_train=y[member], X_test=x[~member], y_test=y[~member]
    )
    with tempfile.TemporaryDirectory() as folder:
        started, attack = time.perf_counter(), LIRAAttack(folder, write_report=False)
        attack.attack(given)
        seconds, found = time.perf_counter() - started, attack.attack_metrics[0]
    yield row(
        "SACRO-ML, LiRA",
        100,
        seconds,
        Roc(np.array(found["fpr"]), np.array(found["tpr"]), np.array([])),
    )


def art(setting: Setting, target: Any, seed: int) -> Iterator[Row]:
    """Its black-box attack: a forest, fitted on half the records and scored on the rest."""
    from art.attacks.inference.membership_inference import MembershipInferenceBlackBox
    from art.estimators.classification import BlackBoxClassifier

    started, answers = time.perf_counter(), setting.probabilities(target)
    estimator = BlackBoxClassifier(lambda x: x, answers.shape[1:], answers.shape[1])
    attack = MembershipInferenceBlackBox(estimator, attack_model_type="rf")
    known, y, member = (
        np.random.default_rng(seed).random(len(answers)) < 0.5,
        setting.y,
        setting.member,
    )
    attack.fit(
        pred=answers[known & member],
        y=y[known & member],
        test_pred=answers[known & ~member],
        test_y=y[known & ~member],
    )
    scores = attack.infer(None, y[~known], pred=answers[~known], probabilities=True).reshape(
        (~known).sum(), -1
    )
    yield row(
        "ART, black box", 0, time.perf_counter() - started, Roc.of(scores[:, -1], member[~known])
    )


TOOLS = {"privaudit": privaudit, "sacroml": sacroml, "art": art}
