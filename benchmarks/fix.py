"""What `privaudit fix` costs on tables, and whether its versions pass again.

    python -m benchmarks.fix cost again --data FOLDER

FOLDER holds adult/adult.csv and cifar10/train.parquet, as docs/benchmarks.md describes them.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from benchmarks.files import colours as colour_arrays
from benchmarks.registry import print_header, print_row, scratch_registry
from benchmarks.timings import command, run

FILES = "--members members.csv --non-members others.csv --label label --id id"
TPR = "tpr_at_fpr_0.01"
lightgbm = partial(LGBMClassifier, verbose=-1)


def adult(data: Path, label: str = "income") -> pd.DataFrame:
    """Text as ordinal codes."""
    table = pd.read_csv(data / "adult/adult.csv")
    text = table.drop(columns="id").select_dtypes(exclude="number").columns
    table[text] = table[text].apply(lambda column: pd.factorize(column, sort=True)[0])
    return table.rename(columns={label: "label"})


def colours(data: Path) -> pd.DataFrame:
    features, labels = colour_arrays(data)
    table = pd.DataFrame(features.round(3)).add_prefix("colour_")
    return table.assign(label=labels, id=[f"image-{row}" for row in table.index])


SETS = {"adult": adult, "ages": partial(adult, label="age"), "colours": colours}
# The data, the model, and the numbers of members and of non-members.
Case = tuple[str, Callable[..., Any], int, int]
AGAIN: list[Case] = [
    *(
        (name, make, 4000, 2000)
        for name in ("adult", "colours")
        for make in (lightgbm, XGBClassifier)
    ),
    ("adult", RandomForestClassifier, 3000, 3000),
    ("adult", DecisionTreeClassifier, 12_000, 4000),
    ("adult", lightgbm, 1500, 500),
    ("colours", HistGradientBoostingClassifier, 6000, 3000),
    ("colours", DecisionTreeClassifier, 2000, 1000),
    ("ages", partial(LGBMRegressor, verbose=-1), 5000, 2500),
]


def logged(model: Any, members: pd.DataFrame, others: pd.DataFrame) -> Any:
    """Train and register a model with plain MLflow, and write its files. Gives MLflow's flavor."""
    members.to_csv("members.csv", index=False)
    others.to_csv("others.csv", index=False)
    model.fit(features := members.drop(columns=["id", "label"]), members.label)
    library = type(model).__module__.partition(".")[0]
    more = {"serialization_format": "cloudpickle"} if library == "sklearn" else {}
    with mlflow.start_run():
        getattr(mlflow, library).log_model(
            model,
            name="model",
            registered_model_name="m",
            signature=mlflow.models.infer_signature(features),
            pip_requirements=[],
            **more,
        )
    return getattr(mlflow, library)


def result_of(line: str) -> tuple[dict[str, Any], float]:
    seconds = run(command(f"{line} --out out")).seconds
    return json.loads(Path("out/result.json").read_text()), seconds


def found(result: dict[str, Any], check: str = "membership") -> str:
    [finding] = (one for one in result["findings"] if one["check"] == check)
    return f"{finding['metrics'][TPR]['value']:.1%}"


def cost(options: argparse.Namespace) -> None:
    """Adult, 16,000 members and 4,000 others. Quality is of the last 20,842 rows."""
    table = adult(options.data)
    rest = table[28_000:]
    print_header("Model", "Release", "Found", "Accuracy", "ROC AUC", "Trials", "Audit", "Fix")
    for make in (RandomForestClassifier, lightgbm):
        for release in options.releases:
            with scratch_registry():
                flavor = logged(model := make(random_state=0), table[:16_000], table[16_000:20_000])
                given = f"models:/m/1 {FILES} --release {release}"
                before, audit_time = result_of(f"audit {given}")
                after, fix_time = result_of(f"fix {given} --max-loss 1")
                features = rest.drop(columns=["id", "label"])
                both = [
                    flavor.load_model(f"models:/m/{one['model']['version']}")
                    for one in (before, after)
                ]
            check = "model_file" if release == "files" else "membership"
            accuracy = (accuracy_score(rest.label, one.predict(features)) for one in both)
            auc = (roc_auc_score(rest.label, one.predict_proba(features)[:, 1]) for one in both)
            print_row(
                *(type(model).__name__, f"{release}: {after['verdict']}"),
                f"{found(before, check)} to {found(after, check)}",
                " to ".join(f"{one:.2%}" for one in accuracy),
                " to ".join(f"{one:.4f}" for one in auc),
                *(len(after["fix"]["trials"]), f"{audit_time:.0f} s"),
                f"{fix_time:.0f} s, or {fix_time / audit_time:.1f} audits",
            )


def again(options: argparse.Namespace) -> None:
    """Each round draws other records. The second audit has new non-members and another seed."""
    tables = {name: SETS[name](options.data) for name in {case[0] for case in AGAIN}}
    print_header("Data", "Model", "Records", "Attempts", "Loss", "Found", "Again")
    passes = []
    for round_ in range(options.rounds):
        for number, (name, make, size, others) in enumerate(AGAIN):
            seed = 100 * round_ + number
            table = tables[name].sample(size + 2 * others, random_state=seed)
            with scratch_registry():
                logged(model := make(random_state=seed), table[:size], table[size:-others])
                table[-others:].to_csv("fresh.csv", index=False)
                fixed, _ = result_of(f"fix models:/m/1 {FILES} --max-loss 1 --skip-advisory")
                cells = [name, type(model).__name__, f"{size:,} + {others:,}"]
                cells.append(str(len((done := fixed["fix"])["attempts"])))
                if done["outcome"] != "fixed":
                    passes.append(False)
                    print_row(*cells, done["reason"])
                    continue
                second, _ = result_of(
                    "audit models:/m/2 --non-members fresh.csv --seed 1 --skip-advisory"
                )
            passes.append(second["verdict"] == "pass")
            loss = f"{done['loss']['value']:.4f} {done['measure']}"
            print_row(*cells, loss, found(fixed), f"{second['verdict']}, {found(second)}")
    print(f"{sum(passes)} of {len(passes)} were fixed and passed again.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="+", choices=["cost", "again"])
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--releases", nargs="+", default=["answers", "files"])
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    for name in options.what:
        globals()[name](options)


if __name__ == "__main__":
    main()
