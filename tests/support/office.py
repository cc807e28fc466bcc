"""What the tests of erasure share."""

import mlflow
from sklearn.linear_model import LogisticRegression

from privaudit.pipelines.registry import versions
from privaudit.pipelines.state.store import Store
from tests.support.samples import people, pipeline
from tests.support.sandbox import FILES, client

TABLE, DATA = people(500), "{path: people.csv, label: outcome, id: id, holdout: 0.3}"
MEMBERS, OTHERS = TABLE[:300], TABLE[300:]
TREE = "{kind: decision_tree}"
QUICK = "--job quick.yaml"


def start(workspace, table=TABLE, model=TREE, more="", data=DATA, version=1):
    """The model `m`, and the ids that it was trained on."""
    table.to_csv("people.csv", index=False)
    workspace.write(
        "quick.yaml", "audit: {attacks: [loss], references: 2, workers: 1, skip_advisory: true}"
    )
    ran = workspace.train("m", data, model, more)
    assert ran.code == 0, ran.text
    return held("m", version, table.id)


def held(name, version, ids):
    lineage = versions.fetch_lineage(versions.resolve(client(), f"models:/{name}/{version}"))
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


def purge(workspace, more="--yes", case="R-1"):
    """The run, and the case as its result gives it."""
    ran = workspace.with_result(f"purge --case {case} {more}")
    assert ran.code in (0, 1), ran.text
    return ran, ran.result["erasure"]


def states(case, kind):
    return sorted(copy["state"] for copy in case["copies"] if copy["kind"] == kind)


def log(model, name=None, **options):
    """To the active run, with plain MLflow."""
    return mlflow.sklearn.log_model(
        model,
        name="model",
        registered_model_name=name,
        serialization_format="cloudpickle",
        pip_requirements=[],
        **options,
    )


def save(model, folder):
    mlflow.sklearn.save_model(
        model, folder, serialization_format="cloudpickle", pip_requirements=[]
    )


def fitted(table=MEMBERS, **settings):
    return pipeline(LogisticRegression(**settings), table)


def request_from_files(workspace, more=""):
    """The first member's, for a model `m` that was trained elsewhere. Her row is then deleted."""
    MEMBERS.to_csv("members.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)
    workspace.write(
        "quick.yaml", "audit: {attacks: [loss], references: 2, workers: 1, skip_advisory: true}"
    )
    ran = request(workspace, [MEMBERS.id[0]], more=f"{FILES} {more}")
    assert ran.code in (0, 3), ran.text
    MEMBERS[1:].to_csv("members.csv", index=False)
    return ran.result["erasure"]
