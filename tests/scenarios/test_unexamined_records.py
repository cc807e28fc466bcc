"""Records that cannot be read as the model saw them give no pass."""

import mlflow

from tests.support.samples import people

ONE = "--workers 1 --references 2"


def test_forgotten_records_that_the_file_lacks_are_not_cleared_by_the_others(workspace):
    table, forest = people(4000), "{kind: random_forest, params: {n_estimators: 20}}"
    table.to_csv("people.csv", index=False)
    data = "{path: people.csv, label: outcome, id: id, holdout: 0.45}"
    assert workspace.train("forest", data, forest).code == 0
    workspace.write("ids.txt", "\n".join(table.id[:1400]))
    line = f"unlearn models:/forest/1 --ids ids.txt --method retrain {ONE}"
    assert workspace.run(line).code == 0
    # The same model without its lineage, as from another tool.
    foreign = workspace.register("sklearn", "other", mlflow.sklearn.load_model("models:/forest/2"))
    line = f"verify {foreign} --original models:/forest/1 --ids ids.txt {ONE}"
    assert workspace.with_result(line).finding["status"] == "pass"
    table[100:].to_csv("people.csv", index=False)
    finding = workspace.with_result(line).finding
    assert (finding["status"], finding["causes"]) == ("inconclusive", ["records"])
    assert workspace.run(f"verify models:/forest/2 --ids ids.txt {ONE}").code == 0
