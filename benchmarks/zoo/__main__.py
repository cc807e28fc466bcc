"""Does each model of a real registry get the right verdict, with no code?

    python -m benchmarks.zoo --data FOLDER --work FOLDER [NAME…]

The work folder keeps the registry, each model's truth and each audit's output. Run again, the
command repeats only the audits.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
import warnings
from collections import Counter
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import mlflow

from benchmarks.zoo.cases import CASES, Case
from benchmarks.zoo.data import Table
from privaudit import audit_model

VERDICTS = {0: "pass", 1: "fail", 3: "inconclusive"}
# Each limit, and how far from it a true figure still counts as near.
LIMITS = {"auc": (0.60, 0.02), "tpr_at_fpr_0.01": (0.03, 0.01)}
REFERENCES, NON_MEMBERS = 32, 12_000


def truth(case: Case, table: Table, model: Any) -> dict[str, Any]:
    """The right verdict, by an audit with the true recipe, more references and more non-members."""
    if case.stores_records:
        return {"truth": "fail", "near": False}

    def recipe(x: Any, y: Any, seed: int) -> Any:
        return partial(case.maker.answer, case.maker.fit(x, y, seed))

    sides = table.xy(table.trained_on), table.xy(table.rows[table.members :][:NON_MEMBERS])
    settings = {"checks": ["membership"], "attacks": ["learned"], "workers": 1, "seed": 1}
    for references in (4, REFERENCES):  # a leak that a few show clearly needs no more
        answer = partial(case.maker.answer, model)
        found = audit_model(answer, *sides, recipe=recipe, references=references, **settings)
        figures = {name: found.result.findings[0].metrics[name] for name in LIMITS}
        if any(figures[name].low > sum(LIMITS[name]) for name in LIMITS):
            break
    excess = max((figures[name].value - limit) / near for name, (limit, near) in LIMITS.items())
    values = {name: one.value for name, one in figures.items()}
    return {"truth": "fail" if excess > 0 else "pass", "near": abs(excess) < 1, **values}


def register(case: Case, table: Table, model: Any) -> list[str]:
    """Log the model and write its files. Gives what a user would type after `privaudit audit`."""
    x, y = table.xy(table.trained_on)
    extra = [word for word in table.options if not word.startswith("--")]
    words, columns = ["--id", "id", *table.options], ["id", *table.features, *table.labels, *extra]
    sides = ("members", "training", table.trained_on), ("non-members", "test", table.held_out)
    with mlflow.start_run(experiment_id="0"):
        for role, context, rows in (side for side in sides if len(side[2])):
            path, rows = Path(f"{role}.csv").resolve(), rows[columns]
            if case.given == "scores":
                rows = rows.assign(score=case.maker.answer(model, rows[table.features])[:, 1])
            rows.to_csv(path, index=False)
            if case.given == "inputs":
                mlflow.log_input(mlflow.data.from_pandas(rows, str(path), table.labels[0]), context)
            else:
                words += [f"--{role}", path.name]
        source = case.maker.log(model, x, y)
    if case.given != "inputs":
        words += [word for label in table.labels for word in ("--label", label)]
    if case.given == "scores":
        return ["columns:score", *words]
    return [f"models:/model/{mlflow.register_model(source, 'model').version}", *words]


def prepare(case: Case, data: Path, folder: Path) -> dict[str, Any]:
    """Train and register the model in the folder, unless that is done, and settle its truth."""
    if not (known := folder / "known.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with chdir(folder), warnings.catch_warnings(action="ignore"):
            table = case.table(data)
            model = case.maker.fit(*table.xy(table.trained_on), 0)
            row = truth(case, table, model)
            mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
            known.write_text(json.dumps(row | {"words": register(case, table, model)}))
    return json.loads(known.read_text())


def audit(name: str, data: Path, work: Path) -> dict[str, Any]:
    folder = work / re.sub(r"\W+", "-", name)
    row, uri = prepare(CASES[name], data, folder), f"sqlite:///{folder}/mlflow.db"
    started = time.perf_counter()
    options = ["--out", "out", "--workers", "1", "--fresh"]
    ran = subprocess.run(
        [sys.executable, "-m", "privaudit", "audit", *row["words"], *options],
        cwd=folder,
        env={**os.environ, "MLFLOW_TRACKING_URI": uri, "PRIVAUDIT_HOME": str(work / "home")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    (folder / "audit.txt").write_text(ran.stdout)
    verdict = "traceback" if "Traceback" in ran.stdout else VERDICTS.get(ran.returncode, "refused")
    return row | {"name": name, "verdict": verdict, "seconds": time.perf_counter() - started}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    one = partial(audit, data=options.data.resolve(), work=options.work.resolve())
    print("| Model | True AUC | True TPR | Truth | Verdict | Seconds |\n" + "|---" * 6 + "|")
    tally = Counter[tuple[bool, str, str]]()
    run = joblib.Parallel(options.jobs, return_as="generator")
    for row in run(map(joblib.delayed(one), options.names)):
        tally[row["near"], row["truth"], row["verdict"]] += 1
        figures = [f"{row[name]:.3f}" if name in row else "" for name in LIMITS]
        cells = [row["name"], *figures, row["truth"] + ", near" * row["near"], row["verdict"]]
        print(f"| {' | '.join(cells)} | {row['seconds']:.0f} |", flush=True)
    for (near, right, verdict), count in sorted(tally.items()):
        print(f"{'Near' if near else 'Clear of'} a limit, truly {right}, judged {verdict}: {count}")


if __name__ == "__main__":
    main()
