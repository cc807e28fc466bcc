"""The time of an old model's audit, with its environment cached, beside that of today's.

python -m benchmarks.environments
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import uv
from sklearn.datasets import make_classification

OLD = ["mlflow==2.16.2", "scikit-learn==1.5.2", "pandas==2.2.3", "numpy==1.26.4"]
MODELS = ("LogisticRegression", "RandomForestClassifier", "GradientBoostingClassifier")
TRAINING = """
import sys
from importlib.metadata import version
import mlflow.sklearn, pandas as pd
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

table = pd.read_csv("members.csv")
pins = [f"{name}=={version(name)}" for name in ("mlflow", "scikit-learn", "pandas", "numpy")]
for name in sys.argv[2:]:
    model = globals()[name](random_state=0).fit(table.drop(columns="label"), table.label)
    options = {"serialization_format": "cloudpickle", "pip_requirements": pins}
    mlflow.sklearn.save_model(model, f"{sys.argv[1]}/{name}", **options)
"""


def audit(folder: Path, model: str) -> tuple[float, str]:
    """The whole command's seconds and its verdict, with no reference cached."""
    shutil.rmtree(folder / "home/references", ignore_errors=True)
    settings = {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db", "PRIVAUDIT_HOME": "home"}
    options = "--members members.csv --non-members others.csv --label label --out . --exit-zero"
    command = [sys.executable, "-m", "privaudit", "audit", model, *options.split()]
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, stdout=sys.stderr)
    result = json.loads((folder / "result.json").read_text())
    assert ("Model ran under" in result["provenance"]["facts"]) == model.startswith("old")
    return time.perf_counter() - started, result["verdict"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=4000, help="on each side")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    asked = parser.parse_args()
    x, y = make_classification(2 * asked.records, 20, flip_y=0.2, random_state=0)
    table = pd.DataFrame(x).add_prefix("x").assign(label=y)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table[: asked.records].to_csv(folder / "members.csv", index=False)
        table[asked.records :].to_csv(folder / "others.csv", index=False)
        old = [uv.find_uv_bin(), "run", "--isolated", "--no-project", f"--python={sys.executable}"]
        old += [*(f"--with={one}" for one in (*OLD, "setuptools<81")), "python"]
        for when, python in (("old", old), ("today", [sys.executable])):
            script = ["-I", "-c", TRAINING, when, *asked.models]
            subprocess.run([*python, *script], cwd=folder, check=True)
        first, _ = audit(folder, f"old/{asked.models[0]}")
        print(f"The first audit, which builds the environment, took {first:.0f} s.\n")
        print("| Model | Logged today, s | Old, s | Ratio | Verdicts |\n|---|---|---|---|---|")
        for model in asked.models:
            runs = [
                audit(folder, f"{when}/{model}")
                for _ in range(asked.repeats)
                for when in ("today", "old")
            ]
            today, then = (statistics.median(s for s, _ in runs[side::2]) for side in (0, 1))
            verdicts = f"{runs[0][1]}, {runs[1][1]}"
            print(f"| {model} | {today:.1f} | {then:.1f} | {then / today:.2f} | {verdicts} |")


if __name__ == "__main__":
    main()
