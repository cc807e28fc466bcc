"""Time and memory of tuning distilgpt2 on AG News, and of auditing it.

python -m benchmarks.language_speed --data FOLDER
python -m benchmarks.language_speed --data FOLDER --release CHECKOUT
"""

import argparse
import json
import os
from pathlib import Path

import pandas as pd

from benchmarks.registry import print_header, print_row, scratch_registry
from benchmarks.timings import command, run
from privaudit.pipelines.state.overrides import changed

STEPS = {
    "Tuning, 3 epochs": "train first.yaml",
    "A first audit": "audit models:/news/1",
    "The same again": "audit models:/news/1",
    "Tuning, 1 epoch": "train second.yaml",
    "A new version on a known base": "audit models:/news/2",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--texts", type=int, default=400, help="On each side.")
    parser.add_argument("--release", type=Path, help="A checkout of another release, to time.")
    options = parser.parse_args()
    news = pd.read_json(options.data / "ag_news/test.jsonl", lines=True)[["id", "text"]]
    code = {"PYTHONPATH": str(options.release.resolve())} if options.release else {}
    with scratch_registry(), changed(os.environ, code):
        for number, name in enumerate(("in", "out")):
            some = news[number * options.texts :][: options.texts]
            some.to_json(f"{name}.jsonl", orient="records", lines=True)
        data = {"members": "in.jsonl", "non_members": "out.jsonl", "id": "id"}
        for name, epochs in (("first", 3), ("second", 1)):
            model = {"kind": "causal_lm", "params": {"epochs": epochs}}
            job = {"name": "news", "data": data, "model": model}
            Path(f"{name}.yaml").write_text(json.dumps(job))
        print_header("Work", "Seconds", "Peak memory")
        for name, line in STEPS.items():
            cost = run(command(line))
            print_row(name, f"{cost.seconds:.0f}", f"{cost.gigabytes:.1f} GB")


if __name__ == "__main__":
    main()
