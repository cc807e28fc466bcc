"""What the tests of erasure share."""

import mlflow

from privaudit.pipelines.registry import versions
from privaudit.pipelines.store import Store
from tests.samples import people

TABLE, DATA = people(500), "{path: people.csv, label: outcome, id: id, holdout: 0.3}"
TREE = "{kind: decision_tree}"
QUICK = "--job quick.yaml"


def start(workspace, table=TABLE, model=TREE, more="", data=DATA):
    """The model `m`, and the ids that it was trained on."""
    table.to_csv("people.csv", index=False)
    workspace.write("quick.yaml", "audit: {attacks: [loss], references: 2, workers: 1}")
    ran = workspace.train("m", data, model, more)
    assert ran.code == 0, ran.text
    return held("m", 1, table.id)


def held(name, version, ids):
    lineage = versions.fetch_lineage(versions.resolve(f"models:/{name}/{version}"))
    return [one for one in ids if Store().key.of_ids([one])[0] in lineage.held["record"]]


def request(workspace, ids, case="R-1", more="", name="m"):
    workspace.write("ids.txt", "\n".join(ids))
    return workspace.with_result(
        f"erase {name} --ids ids.txt --case {case} --received 2025-03-05 {QUICK} {more}"
    )


def delete_rows(ids, table=TABLE):
    table[~table.id.isin(ids)].to_csv("people.csv", index=False)


def numbers(workspace, name="m"):
    return sorted(int(one.version) for one in workspace.versions(name))


def loads(uri):
    try:
        mlflow.pyfunc.load_model(uri)
    except (mlflow.exceptions.MlflowException, OSError):
        return False
    return True


def histories(workspace):
    return sorted(workspace.folder.glob("home/cases/*/history.jsonl"))
