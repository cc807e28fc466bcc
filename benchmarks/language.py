"""distilgpt2 fine-tuned on news or on documentation, and what plain GPT-2 recites of licences.

python -m benchmarks.language news --data FOLDER
python -m benchmarks.language docstrings
python -m benchmarks.language licences
"""

import argparse
import ast
import sysconfig
from pathlib import Path

import pandas as pd

from benchmarks.registry import print_header, print_row, scratch_registry
from privaudit.audit.schema.result import Result
from privaudit.pipelines.commands.audit.command import audit
from privaudit.pipelines.commands.train.command import train
from privaudit.pipelines.config.job import Job
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.state.workspace import Workspace

BASE, LICENCES = "distilbert/distilgpt2", Path("/usr/share/common-licenses")
TABLES = ("All attacks", "Answers and secrets that come back", "Canaries")


def audited(name: str, uri: str, workspace: Workspace, **job: object) -> Result:
    result = audit(Request(model=uri, job=Job(out=Path.cwd() / name, **job)), workspace).result
    print(f"\n{name}: {result.verdict}, in {result.cost.seconds:.0f} s")
    for finding in result.findings:
        print(f"\n{finding.title}, {finding.status}. {finding.reason}\n")
        for table in (one for one in finding.exhibits if one.title in TABLES):
            print_header(*table.columns)
            for row in table.rows:
                print_row(*row)
            print()
    return result


def docstrings() -> pd.Series:
    """Paragraphs of 20 to 60 words from Python's standard library, in a random order."""
    library, found = Path(sysconfig.get_path("stdlib")), set()
    kinds = (ast.Module, ast.ClassDef, ast.FunctionDef)
    for file in (*library.glob("*.py"), *library.glob("*/*.py")):
        if file.parent.name not in ("test", "site-packages", "lib2to3", "encodings"):
            nodes = (
                one for one in ast.walk(ast.parse(file.read_bytes())) if isinstance(one, kinds)
            )
            parts = (part for one in nodes for part in (ast.get_docstring(one) or "").split("\n\n"))
            found |= {" ".join(words) for part in parts if 20 <= len(words := part.split()) <= 60}
    return pd.Series(sorted(found)).sample(frac=1, random_state=0)


def tuned(
    texts: pd.Series, members: int, others: int, workspace: Workspace, **params: object
) -> None:
    table = pd.DataFrame({"id": range(len(texts)), "text": texts.to_numpy()})
    data = {"members": Path.cwd() / "in.jsonl", "non_members": Path.cwd() / "out.jsonl", "id": "id"}
    table[:members].to_json(data["members"], orient="records", lines=True)
    table[members:][:others].to_json(data["non_members"], orient="records", lines=True)
    if not workspace.client.search_model_versions("name = 'tuned'"):
        model = {"kind": "causal_lm", "params": {"name": BASE, **params}}
        alone = {"path": data["members"], "id": "id", "holdout": 0}
        train(Job(name="tuned", data=alone, model=model), workspace)
    audited("tuned", "models:/tuned/1", workspace, data=data, audit={"samples": 0})
    audited("base", f"hf:{BASE}", workspace, data=data, audit={"checks": ["membership"]})


def licences(workspace: Workspace) -> None:
    names = [name for name in ("BSD", "GPL-2", "GPL-3", "Apache-2.0") if (LICENCES / name).exists()]
    words = [(LICENCES / name).read_text().split() for name in names]
    passages = [
        " ".join(one[at : at + 100]) for one in words for at in range(0, len(one) - 99, 100)
    ]
    (members := Path.cwd() / "licences.txt").write_text("\n".join(passages))
    job = {"data": {"members": members}, "audit": {"checks": ["extraction"], "samples": 0}}
    audited("licences", "hf:openai-community/gpt2", workspace, **job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["news", "docstrings", "licences"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--members", type=int, default=400)
    parser.add_argument("--non-members", type=int, default=2000)
    parser.add_argument("--keep", type=Path, help="A folder for the models, passes and reports.")
    options = parser.parse_args()
    sizes, data = (options.members, options.non_members), options.data and options.data.resolve()
    with scratch_registry(options.keep) as workspace:
        if options.what == "news":
            news = pd.read_json(data / "ag_news/test.jsonl", lines=True).text
            tuned(news, *sizes, workspace, canaries=[1, 5, 20])
        elif options.what == "docstrings":
            tuned(docstrings(), *sizes, workspace)
        else:
            licences(workspace)


if __name__ == "__main__":
    main()
