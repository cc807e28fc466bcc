"""What a platform team asks first: start-up, a scan with nothing new, a large table, and Ray.

python -m benchmarks.team help scan million
python -m benchmarks.team ray --data FOLDER --ray ADDRESS
"""

import argparse
import json
import os
import statistics
from pathlib import Path

import mlflow
import pyarrow.parquet as pq

from benchmarks.registry import scratch_registry
from benchmarks.timings import command, run, table
from privaudit.pipelines.config.job import Job
from privaudit.pipelines.state.workspace import Workspace


def trained(data: dict[str, object], kind: str) -> str:
    from privaudit.pipelines.commands.train.command import train

    return train(
        Job(name="m", data={"id": "id", "label": "label", **data}, model={"kind": kind}),
        Workspace.open(),
    ).version.uri


def time_help(options: argparse.Namespace) -> None:
    times = [run(command("--help")).seconds for _ in range(9)]
    print(f"--help, median of 9: {statistics.median(times):.2f} s")


def time_scan(options: argparse.Namespace) -> None:
    """Each version has files of its own, and a whole audit."""
    from sklearn.linear_model import LogisticRegression

    from privaudit.pipelines.commands.audit.command import audit
    from privaudit.pipelines.config.request import Request

    rows = table(2000).filter(regex="number|label")
    rows[:1000].to_csv("in.csv", index=False)
    rows[1000:].to_csv("out.csv", index=False)
    model = LogisticRegression().fit(rows[:1000].drop(columns="label"), rows.label[:1000])
    job = Job(
        data={"members": "in.csv", "non_members": "out.csv"}, audit={"workers": 1, "references": 2}
    )
    for number in range(options.versions):
        logged = mlflow.sklearn.log_model(
            model,
            name="model",
            registered_model_name=f"m{number % 10}",
            pip_requirements=[],
            serialization_format="cloudpickle",
        )
        uri = f"models:/m{number % 10}/{logged.registered_model_version}"
        audit(Request(model=uri, job=job), Workspace.open())
    times = [run(command(f"scan --out index{number}")).seconds for number in range(3)]
    rows = json.loads(Path("index2/scan.json").read_text())["rows"]
    again = sum(row["is_new"] for row in rows)
    print(
        f"scan of {len(rows)} versions, {again} audited again: "
        f"{', '.join(f'{t:.1f}' for t in times)} s"
    )


def time_million(options: argparse.Namespace) -> None:
    table(1_000_000).to_csv("data.csv", index=False)
    cost = run(command(f"audit {trained({'path': 'data.csv'}, 'gradient_boosting')}"))
    verdict = mlflow.MlflowClient().get_model_version("m", "1").tags["privaudit.verdict"]
    print(f"A million rows: {verdict}, in {cost.seconds:.0f} s and {cost.gigabytes:.1f} GB")


def time_ray(options: argparse.Namespace) -> None:
    pq.write_table(
        pq.read_table(options.data / "cifar10/train.parquet").slice(0, 20_000), "data.parquet"
    )
    uri, found = trained({"path": "data.parquet", "holdout": 0.5}, "lenet"), []
    for name, more in (("Local", ""), ("On Ray", f"--ray {options.ray}")):
        line = f"audit {uri} --references 8 --full-references --fresh --out out {more}"
        cost = run(command(line))
        found.append(json.loads(Path("out/result.json").read_text())["findings"])
        print(f"{name}: {cost.seconds:.0f} s")
    print("The findings are equal." if found[0] == found[1] else "The findings differ.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="+", choices=["help", "scan", "million", "ray"])
    parser.add_argument("--data", type=lambda path: Path(path).resolve())
    parser.add_argument("--ray", default=os.environ.get("RAY_ADDRESS", "auto"))
    parser.add_argument("--versions", type=int, default=200)
    options = parser.parse_args()
    for name in options.what:
        with scratch_registry():
            globals()[f"time_{name}"](options)


if __name__ == "__main__":
    main()
