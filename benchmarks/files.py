"""What the files of models of tables give away, beside their answers.

    python -m benchmarks.files --data FOLDER

FOLDER holds adult/adult.csv and cifar10/train.parquet, as docs/benchmarks.md describes them.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

from privaudit import audit_model
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.readers.pictures import decode

ROWS, TPR = 36_000, "tpr_at_fpr_0.01"
MODELS: dict[str, tuple[Callable[..., Any], int]] = {
    "lightgbm": (lambda **seed: LGBMClassifier(verbose=-1, **seed), 8_000),
    "lightgbm-16": (lambda **seed: LGBMClassifier(verbose=-1, **seed), 16_000),
    "xgboost": (XGBClassifier, 8_000),
    "forest": (RandomForestClassifier, 16_000),
}


def adult(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """Text as ordinal codes."""
    table = pd.read_csv(data / "adult/adult.csv", nrows=ROWS).drop(columns="id")
    text = table.select_dtypes(exclude="number").columns
    table[text] = table[text].apply(lambda column: pd.factorize(column, sort=True)[0])
    return table.drop(columns="income").to_numpy(float), table.income.to_numpy()


def colours(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """The mean colours of each quarter of a CIFAR-10 image, and whether it shows a vehicle."""
    table = pd.read_parquet(path := data / "cifar10/train.parquet")[:ROWS]
    images = np.asarray(decode((cell["bytes"] for cell in table.image), ROWS, Data(), path))
    features = images.reshape(ROWS, 3, 2, 16, 2, 16).mean(axis=(3, 5)).reshape(ROWS, -1)
    return features, np.isin(pd.factorize(table.label, sort=True)[0], (0, 1, 8, 9)).astype(int)


def trial(x: np.ndarray, y: np.ndarray, name: str, seed: int) -> dict[str, float]:
    """Each seed has other members. The control is a model that saw none of the candidates."""
    make, size = MODELS[name]
    order = np.random.default_rng(seed).permutation(len(y))
    members, others, rest = np.split(order, [size, size + size // 4])
    sides = [(x[rows], y[rows]) for rows in (members, others)]
    target, control = (
        make(random_state=seed).fit(x[rows], y[rows]) for rows in (members, rest[:size])
    )
    answers, files = audit_model(
        target, *sides, checks=["membership", "model_file"]
    ).result.findings
    [unseen] = audit_model(control, *sides, checks=["model_file"]).result.findings
    auc = unseen.metrics["auc"]
    weaker = ("holding_0.9", "holding_0.5", "without_statistics")
    return {
        "answers": answers.metrics[TPR].value,
        "files": files.metrics[TPR].value,
        **{key: float(files.facts.get(f"{TPR}_{key}", np.nan)) for key in weaker},
        "auc": auc.value,
        "held": (auc.low or 0) <= 0.5 <= (auc.high or 0),
    }


def main() -> None:
    sets = {"adult": adult, "colours": colours}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=sets, default=list(sets))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print(
        "| Data | Model | Answers | Files | Holding 90% | Holding half | Stripped | Unseen: AUC |"
    )
    print("|---" * 8 + "|")
    for data in options.sets:
        x, y = sets[data](options.data)
        for name in options.models:
            found = pd.DataFrame(trial(x, y, name, seed) for seed in range(options.seeds))
            print(found.round(3), file=sys.stderr)
            *rates, auc, _ = found.mean()
            cells = [data, name, *(f"{rate:.1%}" for rate in rates), f"{auc:.3f}"]
            held = f"0.5 within {found.held.sum()} of {len(found)} intervals"
            print(f"| {' | '.join(cells)}, {held} |", flush=True)


if __name__ == "__main__":
    main()
