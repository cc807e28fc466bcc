"""What a fixed version's lineage must say, so that erasures and retrainings can rely on it."""

import mlflow
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from privaudit.audit.schema.fix import Fixed
from privaudit.pipelines.commands.fix import candidate, fixer
from privaudit.pipelines.config.job import Model
from privaudit.pipelines.registry.versions import fetch_lineage, resolve
from tests.support.samples import people
from tests.support.sandbox import FILES, client

MEMBERS, OTHERS = (people(2000, seed).assign(weight=lambda t: 1 + t.age % 2) for seed in (0, 1))
SHORT = "--trials 2 --workers 1 --skip-advisory --max-loss 1"
NUMBERS = ["age", "hours"]


@pytest.fixture
def space(own_workspace):
    MEMBERS.to_csv("members.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)
    return own_workspace


def tree(table=MEMBERS, **options):
    return DecisionTreeClassifier(random_state=0).fit(table[NUMBERS], table.outcome, **options)


def lineage_of(uri):
    return fetch_lineage(resolve(client(), uri))


def erase_one_whom_no_lineage_has(space):
    uri = space.register("sklearn", "m", tree(OTHERS))
    assert space.run(f"lineage {uri} --members others.csv --label outcome --id id").code == 0
    space.write("A.txt", MEMBERS.id[5])
    space.run("erase m --received 2026-01-05 --workers 1 --ids A.txt --case A --open-only")


def test_a_folder_is_fixed_without_those_erased_from_the_model_that_it_joins(space):
    erase_one_whom_no_lineage_has(space)
    mlflow.sklearn.save_model(
        tree(), "saved", serialization_format="cloudpickle", pip_requirements=[]
    )
    space.write("job.yaml", "name: m")
    ran = space.run(f"fix saved --job job.yaml {FILES} {SHORT}")
    assert ran.code == 0, ran.text
    assert len(lineage_of("models:/m/2").of("members")) == len(MEMBERS) - 1
    assert space.run("promote models:/m/2 --alias production").code == 0


def test_erased_people_are_left_out_without_the_option_that_names_their_column(space):
    erase_one_whom_no_lineage_has(space)
    uri = space.register("sklearn", "m", tree())
    ran = space.with_result(f"fix {uri} {FILES.removesuffix(' --id id')} {SHORT}")
    assert ran.code == 0, ran.text
    assert mlflow.sklearn.load_model("models:/m/3").tree_.n_node_samples[0] == len(MEMBERS) - 1
    assert "no lineage by their ids" in " ".join(ran.result["warnings"])


def test_the_lineage_keeps_the_weights_that_only_the_fix_was_told_of(space):
    uri = space.register("sklearn", "m", tree(sample_weight=MEMBERS.weight))
    assert space.run(f"lineage {uri} {FILES}").code == 0
    ran = space.run(f"fix {uri} --weight weight {SHORT}")
    assert ran.code == 0, ran.text
    assert lineage_of("models:/m/2").manifest.job.data.weight == "weight"


def test_the_parts_that_a_wrapper_keeps_still_hold_those_whom_the_file_has_lost(space):
    class Wrapper(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input):
            return self.model.predict_proba(model_input[["age", "hours"]])

    wrapper = Wrapper()
    wrapper.model = tree()
    signature = mlflow.models.infer_signature(MEMBERS[NUMBERS])
    uri = space.register("pyfunc", "m", python_model=wrapper, signature=signature)
    assert space.run(f"lineage {uri} {FILES}").code == 0
    MEMBERS[3:].to_csv("members.csv", index=False)
    ran = space.run(f"fix {uri} {SHORT}")
    assert ran.code == 0, ran.text
    old, new = (lineage_of(f"models:/m/{number}") for number in (1, 2))
    assert len(new.of("inherited")) == 3
    assert np.array_equal(np.sort(new.held), np.sort(old.held))


def test_the_same_weights_under_another_seed_are_a_further_attempt(space, monkeypatch):
    monkeypatch.setattr(fixer, "objection", lambda result, attempt: "Not this one.")
    line = f"fix {space.register('sklearn', 'm', tree())} {FILES} {SHORT} --trials 1"
    first, second = (space.with_result(f"{line} --seed {seed}").result["fix"] for seed in (0, 1))
    assert first["trials"][0]["changes"] == second["trials"][0]["changes"]
    assert [one["attempts"][0]["number"] for one in (first, second)] == [1, 2]


@pytest.mark.parametrize(("changes", "epochs"), [({"dropout": 0.5}, 7), ({"epochs": 3}, 3)])
def test_the_best_epoch_is_kept_for_a_retraining_that_has_no_validation_records(changes, epochs):
    asked = Model(kind="mlp", params={"epochs": 90, "keep_best": True})
    settled = Model(kind="mlp", params={"epochs": 7, "keep_best": False})
    fixed = candidate._with_epochs(Fixed(changes=changes), asked, settled)
    assert fixed.changes == changes | {"epochs": epochs}
