"""The verdicts on Adult, over several splits into 8,000 members and some non-members.

python -m benchmarks.verdicts --data FOLDER
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from privaudit import audit_model

MEMBERS = 8000
CASES = {  # the estimator, how many non-members, and the age that they must be over
    "Random forest": (RandomForestClassifier(), 2000, 0),
    "Logistic regression": (LogisticRegression(max_iter=1000), 2000, 0),
    "Random forest, members alone": (RandomForestClassifier(), 0, 0),
    "Logistic regression, members alone": (LogisticRegression(max_iter=1000), 0, 0),
    "Logistic regression, 4,000 non-members": (LogisticRegression(max_iter=1000), 4000, 0),
    "Random forest, non-members over 35": (RandomForestClassifier(), 2000, 35),
    "Logistic regression, non-members over 35": (LogisticRegression(max_iter=1000), 2000, 35),
}


def trained(estimator: Any, table: pd.DataFrame) -> Any:
    encode = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
        sparse_threshold=0,
    )
    return make_pipeline(encode, estimator).fit(table.drop(columns=["id", "income"]), table.income)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=8)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    adult = pd.read_csv(options.data / "adult/adult.csv")
    print(
        "| Model | Pass | Inconclusive | Fail | Mean AUC | Mean TPR at 1% FPR |\n"
        + "|---" * 6
        + "|"
    )
    for name in options.cases:
        (estimator, others, age), findings = CASES[name], []
        for split in range(options.splits):  # the first is the file's own order
            table = adult.sample(frac=1, random_state=split) if split else adult
            members, rest = table[:MEMBERS], table[MEMBERS:]
            model, outsiders = trained(estimator, members), rest[rest.age > age][:others]
            given = {
                "label": "income",
                "id": "id",
                "checks": ["membership"],
                "workers": options.workers,
            }
            audit = audit_model(model, members, outsiders if others else None, **given)
            findings += audit.result.findings
        verdicts = Counter(finding.status for finding in findings)
        means = pd.DataFrame([{k: e.value for k, e in f.metrics.items()} for f in findings]).mean()
        counts = " | ".join(str(verdicts[status]) for status in ("pass", "inconclusive", "fail"))
        print(
            f"| {name} | {counts} | {means['auc']:.3f} | {means['tpr_at_fpr_0.01']:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
