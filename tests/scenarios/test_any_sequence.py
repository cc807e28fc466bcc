"""Three things that hold whatever a team does to its registry, and in whatever order.

No case is closed while a copy holds the person. No weights that an alias reaches are deleted. No
version is promoted past a standing fail without an accepted risk.

The truth is read from the weights, never from lineage: each of a few people has a column that is
zero for everyone else, so a model's scaler shows whether it was trained on them.
"""

import os
import random
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.conftest import workspace_in

ASKERS, NAMES, ALIASES = ("anna", "bert"), ("m", "m-eu"), ("live", "next")
RECIPE = """
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

def fit(features, labels, seed):
    steps = StandardScaler(), DecisionTreeClassifier(random_state=seed)
    return make_pipeline(*steps).fit(features, labels)
"""
DATA = "{path: people.csv, non_members: others.csv, label: label, id: id}"
QUICK = "audit: {attacks: [loss], references: 2, workers: 1, skip_advisory: true}"
POLICY = (
    "--policy files.yaml"  # it asks for no membership check, so only an earlier fail can object
)
picks = st.integers(0, 99)


def table(count, first):
    """The labels are noise, so a tree fails its audit."""
    rng = np.random.default_rng(first)
    ids = [f"person-{number:05d}" for number in range(first, first + count)]
    made = pd.DataFrame(dict.fromkeys(ASKERS, 0.0) | {"id": ids})
    numbers = {name: rng.normal(size=count).round(3) for name in "xyz"}
    return made.assign(**numbers, label=rng.integers(2, size=count))


def weights_in(uri):
    scaler, tree = mlflow.sklearn.load_model(str(uri))
    holds = frozenset(name for name, mean in zip(ASKERS, scaler.mean_, strict=False) if mean)
    return holds, tree.tree_.threshold.tobytes()


class Team(RuleBasedStateMachine):
    def __init__(self, folder, database, seen):
        super().__init__()
        self.stack, self.seen = ExitStack(), seen
        self.workspace = self.stack.enter_context(workspace_in(folder, database))
        self.client, self.failed, self.cases = self.workspace.client, set(), []

    def teardown(self):
        """Most sequences end too early for a case to close, so each is brought to an end."""
        try:
            self.audit_lightly_and_promote(-1, "next", accept=False)
            if not self.cases:
                self.erase(ASKERS[0])
            self.purge(0)
            for served in self.aliases():
                self.client.delete_registered_model_alias(*served)
            for person in self.cases:
                self.delete_rows(person)
                self.workspace.run(f"erase --case {ASKERS.index(person)}")
            for number in range(len(self.cases)):
                self.purge(number)
        finally:
            self.stack.close()

    def versions(self):
        found = sorted((one.name, int(one.version)) for one in mlflow.search_model_versions())
        return [f"models:/{name}/{number}" for name, number in found]

    def version(self, pick):
        return (found := self.versions())[pick % len(found)]

    def aliases(self):
        models = mlflow.search_registered_models()
        return [(model.name, alias) for model in models for alias in model.aliases]

    @initialize()
    def start(self):
        members = table(300, 0)
        for row, name in enumerate(ASKERS):
            members.loc[row, [name, "id"]] = 1.0, f"{name}-0001"
        members.to_csv("people.csv", index=False)
        table(300, 1000).to_csv("others.csv", index=False)
        self.workspace.write("recipe.py", RECIPE)
        self.workspace.write("quick.yaml", QUICK)
        self.workspace.write("files.yaml", "checks: [stored_records]")
        self.train(0)
        self.audit(0, then_delete=False)
        self.alias(0, "live")

    @rule(seed=st.integers(0, 1))
    def train(self, seed):
        ran = self.workspace.train("m", DATA, "{recipe: 'recipe.py:fit'}", f"seed: {seed}")
        assert ran.code == 0, ran.text

    @rule(pick=picks, name=st.sampled_from(NAMES))
    def copy(self, pick, name):
        self.client.copy_model_version(self.version(pick), name)

    @rule(pick=picks, name=st.sampled_from(NAMES), how=st.sampled_from(["source", "files", "anew"]))
    def register_again(self, pick, name, how):
        uri = self.version(pick)
        if how == "anew":
            self.workspace.register("sklearn", name, mlflow.sklearn.load_model(uri))
            return
        source = self.client.get_model_version_download_uri(*uri.split("/")[1:])
        if how == "files":
            with mlflow.start_run():
                mlflow.log_artifacts(source.removeprefix("file://"), "model")
                source = mlflow.get_artifact_uri("model")
        mlflow.register_model(source, name)

    @rule(pick=picks, alias=st.sampled_from(ALIASES))
    def alias(self, pick, alias):
        _, name, number = self.version(pick).split("/")
        self.client.set_registered_model_alias(name, alias, number)

    @precondition(lambda self: len(self.versions()) > 1)
    @rule(pick=picks)
    def delete(self, pick):
        self.client.delete_model_version(*self.version(pick).split("/")[1:])

    @rule(pick=picks, then_delete=st.booleans())
    def audit(self, pick, then_delete):
        ran = self.audited(uri := self.version(pick), "--job quick.yaml")
        if ran.code == 1:
            self.failed.add(weights_in(uri))
            if then_delete:
                self.client.delete_run(ran.result["run_id"])

    def audited(self, uri, more):
        files = "--members people.csv --non-members others.csv --label label --id id"
        ran = self.workspace.audit(f"{uri} {files} {more}")
        assert ran.code in (0, 1, 3), ran.text
        return ran

    @rule(pick=picks, alias=st.sampled_from(ALIASES), accept=st.booleans())
    def audit_lightly_and_promote(self, pick, alias, accept):
        self.audited(uri := self.version(pick), POLICY)
        risk = "--accept-risk known" * accept
        ran = self.workspace.run(f"promote {uri} --alias {alias} {POLICY} {risk}")
        assert ran.code in (0, 1), ran.text
        weights = weights_in(uri)
        if weights in self.failed and not accept:
            self.seen["a standing fail"] += 1
            assert ran.code == 1
        if weights[0] & {*self.cases}:
            assert ran.code == 1
        self.seen["promoted"] += ran.code == 0

    @rule(person=st.sampled_from(ASKERS))
    def erase(self, person):
        self.workspace.write("ids.txt", f"{person}-0001")
        ran = self.workspace.run(
            f"erase m --ids ids.txt --case {ASKERS.index(person)} --received 2025-03-05 "
            "--job quick.yaml"
        )
        assert ran.code != 4, ran.text
        if ran.code != 2 and person not in self.cases:
            self.cases.append(person)

    def delete_rows(self, person):
        pd.read_csv("people.csv").query(f"{person} == 0").to_csv("people.csv", index=False)

    @precondition(lambda self: self.cases)
    @rule(pick=picks, rows_first=st.booleans())
    def purge(self, pick, rows_first=False):
        person = self.cases[pick % len(self.cases)]
        if rows_first:
            self.delete_rows(person)
        served = {
            uri: weights_in(uri) for uri in map("models:/{0[0]}@{0[1]}".format, self.aliases())
        }
        ran = self.workspace.with_result(f"purge --case {ASKERS.index(person)} --yes")
        assert ran.code in (0, 1, 3), ran.text
        assert {uri: weights_in(uri) for uri in served} == served
        self.seen["served weights that hold them"] += any(person in w[0] for w in served.values())
        if ran.result["erasure"]["state"] == "closed":
            self.seen["closed"] += 1
            folders = [path.parent for path in Path("mlruns").rglob("MLmodel")]
            assert [folder for folder in folders if person in weights_in(folder)[0]] == []
            assert not pd.read_csv("people.csv")[person].any()
        if not self.versions():
            self.train(0)


def test_no_sequence_of_commands_closes_deletes_or_promotes_wrongly(
    tmp_path_factory, empty_database
):
    """PRIVAUDIT_SEQUENCES runs that many sequences, and other ones each time."""
    seen, more = Counter(), int(os.environ.get("PRIVAUDIT_SEQUENCES", 0))

    @seed(random.getrandbits(32) if more else 0)
    def team():
        return Team(tmp_path_factory.mktemp("team"), empty_database, seen)

    how = settings(
        max_examples=more or 5,
        stateful_step_count=14,
        phases=[Phase.generate],
        derandomize=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(team, settings=how)
    wanted = {"a standing fail", "promoted", "served weights that hold them", "closed"}
    assert wanted <= {*+seen}, seen
