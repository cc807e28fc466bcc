"""Records that cannot be read as the model saw them give no pass."""

import mlflow
import pytest

from tests.support import tiny
from tests.support.samples import people

ONE = "--workers 1 --references 2"


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_chat_messages_are_refused_by_audit_and_train(workspace, form):
    tiny.save("base")
    for name, seed in (("in", 0), ("out", 1)):
        table = tiny.tickets(40, seed)
        table["messages"] = [[{"role": "user", "content": text}] for text in table.pop("text")]
        options = {"orient": "records", "lines": True} if form == "jsonl" else {"index": False}
        getattr(table, f"to_{form.removesuffix('l')}")(f"{name}.{form}", **options)
    files = f"--members in.{form} --non-members out.{form} --id id --samples 0"
    data = f"{{path: in.{form}, id: id, text: messages}}"
    for ran in (
        workspace.run(f"audit base {files}"),
        workspace.run(f"audit base {files} --text messages"),
        workspace.train("chat", data, "{kind: causal_lm, params: {name: base, epochs: 1}}"),
    ):
        assert (ran.code, "chat messages" in ran.text) == (2, True), ran.text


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
