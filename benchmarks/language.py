"""distilgpt2 fine-tuned on AG News with canaries, and what plain GPT-2 recites of licences.

python -m benchmarks.language --data FOLDER
"""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.registry import print_header, print_row, scratch_registry
from privaudit.audit.schema.result import Result
from privaudit.pipelines.config.job import Job

BASE, LICENCES = "distilbert/distilgpt2", Path("/usr/share/common-licenses")


def show(name: str, result: Result, *titles: str) -> None:
    print(f"\n{name}: {result.verdict}, in {result.cost.seconds:.0f} s")
    for finding in result.findings:
        print(f"\n{finding.title}, {finding.status}. {finding.reason}\n")
        for table in (one for one in finding.exhibits if one.title in titles):
            print_header(*table.columns)
            for row in table.rows:
                print_row(*row)
            print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--texts", type=int, default=400, help="On each side.")
    parser.add_argument("--out", type=Path, help="Where to keep the reports.")
    options = parser.parse_args()
    news = pd.read_json(options.data / "ag_news/test.jsonl", lines=True).sample(
        frac=1, random_state=0
    )
    out = options.out and options.out.resolve()
    with scratch_registry() as workspace:
        from privaudit.pipelines.commands.audit.command import audit
        from privaudit.pipelines.commands.train.command import train
        from privaudit.pipelines.config.request import Request

        def audited(name: str, uri: str, **job: object) -> Result:
            return audit(
                Request(model=uri, job=Job(out=out and out / name, **job)), workspace
            ).result

        data = {
            "members": Path.cwd() / "in.jsonl",
            "non_members": Path.cwd() / "out.jsonl",
            "id": "id",
        }
        for number, path in enumerate((data["members"], data["non_members"])):
            news[number::2][: options.texts].to_json(path, orient="records", lines=True)
        model = {"kind": "causal_lm", "params": {"name": BASE, "canaries": [1, 5, 20]}}
        version = train(Job(name="news", data=data, model=model), workspace).version
        tables = ("All attacks", "What comes back from a prefix", "Canaries")
        show("Fine-tuned", audited("tuned", version.uri), *tables)
        show("Its base", audited("base", f"hf:{BASE}", data=data, audit={"samples": 0}), *tables)

        names = [
            name for name in ("BSD", "GPL-2", "GPL-3", "Apache-2.0") if (LICENCES / name).exists()
        ]
        words = [(LICENCES / name).read_text().split() for name in names]
        passages = [
            " ".join(one[at : at + 100]) for one in words for at in range(0, len(one) - 99, 100)
        ]
        (Path.cwd() / "licences.txt").write_text("\n".join(passages))
        settings = {"checks": ["extraction"], "samples": 0}
        licences = audited(
            "licences",
            "hf:openai-community/gpt2",
            data={"members": Path.cwd() / "licences.txt"},
            audit=settings,
        )
        show("GPT-2 on passages of 100 words from licences", licences, *tables)


if __name__ == "__main__":
    main()
