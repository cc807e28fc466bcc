"""One run lists every problem with the model, the files and the options."""

import pytest
from sklearn.linear_model import LogisticRegression

from tests.support import samples


@pytest.fixture(scope="module")
def model(workspace):
    table = samples.people(60)
    table.assign(w=1).to_csv("good.csv", index=False)
    table.assign(w=-1, id="same").to_csv("bad.csv", index=False)
    table.drop(columns="hours").to_csv("narrow.csv", index=False)
    workspace.write("policy.yaml", "membership: {aucc: 0.6}")
    workspace.write("recipe.py", "def fit(features): pass")
    return workspace.register("sklearn", "model", samples.pipeline(LogisticRegression(), table))


def assert_listed(ran, *phrases):
    assert ran.code == 2, ran.text
    assert [phrase for phrase in phrases if ran.text.count(phrase) != 1] == [], ran.text
    assert f"{len(phrases)} problems" in ran.text


def test_files_recipe_and_policy_are_checked_even_if_the_model_does_not_load(workspace, model):
    ran = workspace.run(
        "audit models:/absent/1 --members bad.csv --non-members gone.csv --label outcome --id id "
        "--weight w --policy policy.yaml --recipe recipe.py:fit"
    )
    assert_listed(
        ran, "not in the registry", "gone.csv", "ids repeat", "weight is negative",
        "weight above 0", "aucc", "three arguments",
    )  # fmt: skip


def test_a_file_is_held_against_the_model_even_if_another_is_missing(workspace, model):
    ran = workspace.run(
        f"audit {model} --members gone.csv --non-members narrow.csv --label outcome --attacks x"
    )
    assert_listed(ran, "gone.csv", "no column 'hours'", "no attack 'x'")


def test_a_model_that_does_not_answer_is_listed_beside_a_missing_label(workspace, model):
    broken = LogisticRegression().fit([[0], [1]], [0, 1])
    broken.feature_names_in_, broken.coef_ = ["age"], None
    uri = workspace.register("sklearn", "broken", broken)
    ran = workspace.run(f"audit {uri} --members good.csv --label outcom")
    assert_listed(ran, "cannot answer", "no column 'outcom'")
