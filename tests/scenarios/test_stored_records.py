"""Records that ship with a registered model, through the command line."""

import joblib
import mlflow
import pytest
from sklearn.ensemble import RandomForestClassifier

from tests.support.customers import COUNT, FEATURES, MEMBERS, NUMBERS, OTHERS, fitted
from tests.support.sandbox import FILES

LINE, DATED = fitted(), [*FEATURES, "joined"]
SIGNATURE = mlflow.models.infer_signature(MEMBERS[FEATURES])


@pytest.fixture(scope="module", autouse=True)
def files(workspace):
    MEMBERS.to_csv("members.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)


def wrapper(line=LINE):
    class Wrapper(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return line.predict_proba(model_input)

    return Wrapper()


def audited(workspace, name, model, flavor="pyfunc", **options):
    if flavor == "pyfunc":
        model, options = None, {"python_model": model, "signature": SIGNATURE, **options}
    uri = workspace.register(flavor, name, model, **options)
    return workspace.audit(f"{uri} {FILES} --checks stored_records --workers 1")


def test_a_wrapper_with_another_model_and_a_made_up_example_passes(workspace):
    joblib.dump(fitted(last=RandomForestClassifier(5)), "forest.joblib", compress=3)
    example = MEMBERS[FEATURES][:2].assign(age=[30, 40], income=200_000, hours=40)
    ran = audited(
        workspace, "clean", wrapper(), artifacts={"a": "forest.joblib"}, input_example=example
    )
    assert (ran.code, ran.finding["warnings"]) == (0, [])


def test_a_table_among_the_artifacts_fails_and_is_not_promoted(workspace):
    MEMBERS.to_pickle("reference.pkl")
    ran = audited(workspace, "table", wrapper(), artifacts={"reference": "reference.pkl"})
    assert ran.code == 1
    assert "the file artifacts/reference.pkl" in ran.finding["reason"]
    assert MEMBERS.id[0] not in ran.text + (ran.folder / "report.html").read_text()
    assert workspace.run("promote models:/table/1 --alias production").code == 1


def test_names_that_the_model_does_not_take_are_found_too(workspace):
    workspace.write("customers.txt", "\n".join(MEMBERS.name[:9]))
    ran = audited(workspace, "names", wrapper(), artifacts={"customers": "customers.txt"})
    assert (ran.code, ran.finding["metrics"]["stored_records"]["value"]) == (1, 9)


def test_a_global_that_is_saved_with_the_class_fails(workspace):
    class Filling(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return LINE.predict_proba(model_input.fillna(MEMBERS[NUMBERS].median()))

    finding = audited(workspace, "global", Filling()).finding
    assert finding["metrics"]["stored_records"]["value"] == COUNT
    assert finding["reason"].endswith("in the variable MEMBERS of Filling.predict.")


@pytest.mark.parametrize("rows", [1, 5])
def test_real_rows_with_a_date_as_the_input_example_fail(workspace, rows):
    model = fitted(("drop", ["joined"]))
    ran = audited(workspace, f"dated{rows}", model, "sklearn", input_example=MEMBERS[DATED][:rows])
    assert (ran.code, ran.finding["metrics"]["stored_records"]["value"]) == (1, rows)
    assert "made-up input example" in ran.finding["next_step"]


def test_a_row_in_the_metadata_fails(workspace):
    metadata = {"hardest": MEMBERS[FEATURES][:1].to_dict("records")}
    ran = audited(workspace, "noted", LINE, "sklearn", metadata=metadata)
    assert (ran.code, "the file MLmodel" in ran.finding["reason"]) == (1, True)


def test_a_model_without_labels_that_keeps_its_lines_fails(workspace):
    lines = [f"{row.name} asked about a loan of {row.income}" for row in MEMBERS.itertuples()]
    for name, some in (("seen", lines[::2]), ("unseen", lines[1::2])):
        workspace.write(f"{name}.csv", "\n".join(["text", *some]))

    class Finder(mlflow.pyfunc.PythonModel):
        kept = lines[::2]

        def predict(self, context, model_input, params=None):
            return [self.kept[0]] * len(model_input)

    uri = workspace.register("pyfunc", "finder", python_model=Finder())
    ran = workspace.audit(
        f"{uri} --members seen.csv --non-members unseen.csv --checks stored_records"
    )
    assert (ran.code, ran.finding["metrics"]["stored_records"]["value"]) == (1, COUNT // 2)
