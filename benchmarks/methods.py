"""Every unlearning method under `verify`, through the whole command.

python -m benchmarks.methods --data FOLDER

With --full, which needs a GPU in practice: ResNet-18 on CIFAR-100, under U-LiRA too.
"""

import argparse
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.registry import print_header, print_row, scratch_registry
from privaudit.pipelines.config.job import Job

RESNET = {"name": "resnet18", "pretrained": False, "image_size": 64, "learning_rate": 0.002}
SETTINGS = {
    False: ("cifar10", {"kind": "lenet"}, "ship", None),
    True: ("cifar100", {"kind": "timm", "params": {**RESNET, "batch_size": 256}}, "rocket", 16),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--records", type=int, default=14_000, help="Three tenths are held out.")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--u-lira", type=int, help="Shadows. Default: 16 with --full, else none.")
    parser.add_argument("--out", type=Path, help="Where to keep the reports.")
    options = parser.parse_args()
    name, model, label, shadows = SETTINGS[options.full]
    model = {**model, "params": {**model.get("params", {}), "epochs": options.epochs}}
    table = pq.read_table(options.data / name / "train.parquet").slice(0, options.records)
    out = options.out and options.out.resolve()
    with scratch_registry() as workspace:
        from privaudit.pipelines.commands.train.command import train
        from privaudit.pipelines.commands.unlearn.command import unlearn
        from privaudit.pipelines.config.request import Request

        pq.write_table(table, Path.cwd() / "data.parquet")
        data = {"path": Path.cwd() / "data.parquet", "id": "id", "holdout": 0.3}
        version = train(Job(name=name, data=data, model=model), workspace).version
        for kind, what in (("fraction", 0.05), ("class", label)):
            asked = {kind: what, "method": "all", "u_lira": options.u_lira or shadows}
            job = Job(unlearn=asked, out=out and out / kind)
            comparison = unlearn(Request(model=version.uri, job=job), workspace).result.exhibits[0]
            print(f"\nBy {kind}, {what}:\n")
            print_header(comparison.columns[0], *comparison.columns[2:])
            for row in comparison.rows:
                print_row(row[0], *row[2:])


if __name__ == "__main__":
    main()
