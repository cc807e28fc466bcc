"""Time and memory of each command, on a usual input and on one ten times as large.

python -m benchmarks.timings
python -m benchmarks.timings wide text --scale 0.5
python -m benchmarks.timings adult --data FOLDER
"""

import argparse
import json
import logging
import pickle
import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import mlflow
import numpy as np
import pandas as pd
import psutil
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.registry import print_header, print_row, scratch_registry

FIRST, SECOND = "models:/m/1", "models:/m/2"
AUDIT = f"audit {FIRST} --members in.csv --non-members out.csv --label label --id id"
IN_PYTHON = """
import pickle, privaudit
with open("given.pickle", "rb") as file:
    privaudit.audit_model(*pickle.load(file), label="label", id="id")
"""
ERASE = f"erase {FIRST} --ids ids.txt --case one --received {time.strftime('%Y-%m-%d')}"
LIFE = (
    f"audit {FIRST} --out out",
    "report out/result.json",
    f"promote {FIRST} --alias production --accept-risk timing",
    "scan",
    f"unlearn {FIRST} --fraction 5% --method retrain",
    f"verify {SECOND} --fresh",
    ERASE,
)


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float  # the peak, of all its processes together


@dataclass(frozen=True)
class Step:
    name: str
    arguments: list[str]  # of Python
    training: float | None = None  # the seconds of one, if it is known yet


def command(line: str) -> list[str]:
    return ["-m", "privaudit", *line.split()]


def run(arguments: list[str]) -> Cost:
    """Run Python in a process of its own. A verdict of any kind is a success."""
    started, before, sizes = time.perf_counter(), _cpu_of_children(), [0]

    def watch() -> None:
        while process.returncode is None:
            with suppress(psutil.Error):
                family = (process, *process.children(recursive=True))
                sizes.append(sum(one.memory_info().rss for one in family))
            time.sleep(0.1)

    process = psutil.Popen([sys.executable, *arguments], stdout=DEVNULL, stderr=PIPE, text=True)
    threading.Thread(target=watch, daemon=True).start()
    said = process.communicate()[1]
    if process.returncode not in (0, 1, 3) or "Traceback" in said:
        raise SystemExit(f"{' '.join(arguments)} ended with {process.returncode}:\n{said}")
    return Cost(time.perf_counter() - started, _cpu_of_children() - before, max(sizes) / 1e9)


def _cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def table(rows: int) -> pd.DataFrame:
    """Ten numbers, four texts, an id and a noisy label."""
    rng = np.random.default_rng(0)
    found = pd.DataFrame(rng.normal(size=(rows, 10)).round(3)).add_prefix("number")
    for column in range(4):
        found[f"text{column}"] = rng.choice([f"value {n}" for n in range(2 + 2 * column)], rows)
    odds = found.number0 + found.number1 * found.number2 + (found.text0 == "value 1")
    return found.assign(id=np.arange(rows), label=odds + rng.logistic(size=rows) > 0)


def numbers(rows: int, columns: int, classes: int) -> pd.DataFrame:
    """Classes that overlap, with a centre each."""
    rng = np.random.default_rng(0)
    label = rng.integers(classes, size=rows)
    centres = rng.normal(size=(classes, columns)) * np.sqrt(np.log2(classes) / columns)
    found = pd.DataFrame((centres[label] + rng.normal(size=(rows, columns))).round(3))
    return found.add_prefix("number").assign(id=np.arange(rows), label=label)


def texts(rows: int) -> pd.DataFrame:
    """Forty words each, by Zipf's law. A tenth of them depend on the class."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(one) for one in rng.choice([*"aeioulmnrst"], (20_000, 6))])
    label, ranks = rng.integers(4, size=rows), rng.zipf(1.15, (rows, 40))
    ranks += (rng.random(ranks.shape) < 0.1) * 20 * label[:, None]
    found = [" ".join(row) for row in words[ranks % len(words)]]
    return pd.DataFrame({"text": found, "id": np.arange(rows), "label": label})


def encoded(model: Any) -> Any:
    columns = [f"text{column}" for column in range(4)]
    encoder = make_column_transformer((OrdinalEncoder(), columns), remainder="passthrough")
    return make_pipeline(encoder, model)


def boosted(trees: int = 100) -> Any:
    return encoded(LGBMClassifier(n_estimators=trees, random_state=0, verbose=-1))


def sides(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :]


def registered(rows: pd.DataFrame, model: Any) -> float:
    """Train on the members, log it with plain MLflow, and give the seconds of the training."""
    members, others = sides(rows)
    members.to_csv("in.csv", index=False)
    others.to_csv("out.csv", index=False)
    features = members.drop(columns=["id", "label"])
    started = time.perf_counter()
    model.fit(features, members.label)
    seconds = time.perf_counter() - started
    logged = mlflow.sklearn.log_model(
        model, name="model", pip_requirements=[], serialization_format="cloudpickle"
    )
    (client := mlflow.MlflowClient()).create_registered_model("m")
    client.create_model_version("m", logged.model_uri, model_id=logged.model_id)
    return seconds


def audit(rows: pd.DataFrame, model: Any, options: str = "") -> Iterator[Step]:
    name = " ".join(["audit", *options.split()[:2]])
    yield Step(name, command(f"{AUDIT} {options}"), registered(rows, model))


def tall(size: int) -> Iterator[Step]:
    training = registered(rows := table(size), model := boosted())
    Path("given.pickle").write_bytes(pickle.dumps((model, *sides(rows))))
    yield Step("audit_model", ["-c", IN_PYTHON], training)


def wide(size: int) -> Iterator[Step]:
    return audit(numbers(4_000, size, 2), LogisticRegression())


def classes(size: int) -> Iterator[Step]:
    return audit(numbers(size, 40, 100), LogisticRegression())


def text(size: int) -> Iterator[Step]:
    words = make_column_transformer((TfidfVectorizer(), "text"))
    return audit(texts(size), make_pipeline(words, LogisticRegression()))


def every_check(size: int) -> Iterator[Step]:
    forest = encoded(RandomForestClassifier(50, min_samples_leaf=5, random_state=0))
    return audit(table(size), forest, "--checks all --sensitive text1")


def million(size: int) -> Iterator[Step]:
    return audit(table(size), boosted(500), "--checks model_file")


def trained(rows: pd.DataFrame, kind: str, lines: Sequence[str]) -> Iterator[Step]:
    """Train a version, and then run those commands on it."""
    rows.to_csv("data.csv", index=False)
    data = {"path": "data.csv", "label": "label", "id": "id"}
    Path("job.yaml").write_text(json.dumps({"name": "m", "data": data, "model": {"kind": kind}}))
    Path("ids.txt").write_text("\n".join(map(str, rows.id[10:20])))
    yield Step("train", command("train job.yaml"))
    version = mlflow.MlflowClient().get_model_version("m", "1")
    training = mlflow.get_run(version.run_id).data.metrics["seconds"]
    for line in lines:
        name = "audit --checks all" if "--checks all" in line else line.split()[0]
        yield Step(name, command(line), training)


def life(size: int) -> Iterator[Step]:
    return trained(table(size), "gradient_boosting", LIFE)


def adult(data: Path, size: int) -> Iterator[Step]:
    rows = pd.read_csv(data / "adult/adult.csv", nrows=size).rename(columns={"income": "label"})
    return trained(rows, "random_forest", [f"audit {FIRST} --checks all --sensitive sex", ERASE])


@dataclass(frozen=True)
class Case:
    title: str
    steps: Callable[[int], Iterator[Step]]
    sizes: tuple[int, ...]
    unit: str = "rows"


CASES = {
    "life": Case("Boosted trees", life, (3_000, 30_000)),
    "tall": Case("LightGBM", tall, (10_000, 100_000)),
    "wide": Case("Linear, 4,000 rows", wide, (200, 2_000), "columns"),
    "classes": Case("Linear, 100 classes", classes, (2_000, 20_000)),
    "text": Case("TF-IDF, linear", text, (2_000, 20_000), "texts"),
    "all": Case("Forest", every_check, (3_000, 30_000)),
    "million": Case("LightGBM, 500 trees", million, (1_000_000,)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiply every size by this")
    parser.add_argument("--data", type=Path, help="the folder with Adult, for the case adult")
    options, cases = parser.parse_args(), dict(CASES)
    if options.data:
        cases["adult"] = Case("Forest, Adult", partial(adult, options.data.resolve()), (20_000,))
    if unknown := {*options.cases} - {*cases}:
        parser.error(f"choose from {', '.join(cases)}, and not {', '.join(unknown)}")
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    print_header("Model", "Command", "Size", "Seconds", "CPU seconds", "Peak GB", "One training, s")
    for case in (cases[name] for name in options.cases or CASES):
        for size in (round(size * options.scale) for size in case.sizes):
            with scratch_registry():
                for step in case.steps(size):
                    cost = run(step.arguments)
                    print_row(
                        case.title,
                        f"`{step.name}`",
                        f"{size:,} {case.unit}",
                        *(f"{one:.1f}" for one in vars(cost).values()),
                        "" if step.training is None else f"{step.training:.2f}",
                    )


if __name__ == "__main__":
    main()
