"""A language model passes only on texts that were tested, beside a model that never saw them."""

import json

import mlflow
import pandas as pd
import pytest
import torch

from tests.support import tiny
from tests.support.tiny import WORDS, tickets

SECRET = f"{' '.join(WORDS[:9])} anna@example.org {' '.join(WORDS[9:14])}"
RECIPE = json.dumps(
    {
        "kind": "causal_lm",
        "params": {"name": "base", "epochs": 25, "batch_size": 32, "learning_rate": 0.01},
    }
)
CLEAN = "--members many.csv --non-members others.csv --id id --samples 0 --workers 1"


def findings(ran):
    return {finding["check"]: finding for finding in ran.result["findings"]}


@pytest.fixture(scope="module", autouse=True)
def registry(workspace):
    """Two versions that memorise the same texts, and a model that knows a single secret."""
    tiny.save("base")
    tiny.save("stranger", tiny.module(1))
    tickets(240).to_csv("tickets.csv", index=False)
    for epochs in ("25", "20"):
        data = "{path: tickets.csv, id: id, holdout: 0.5}"
        ran = workspace.train("lm", data, RECIPE.replace("25", epochs))
        assert ran.code == 0, ran.text
    secret = pd.DataFrame({"id": ["anna"], "text": [SECRET]})
    pd.concat([tickets(5200, 1), secret]).to_csv("many.csv", index=False)
    tickets(2500, 2).to_csv("others.csv", index=False)
    model, tokens = tiny.module(), torch.tensor([tiny.tokenizer()(SECRET).input_ids])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
    tiny.save("secretive", model)


def test_every_text_is_tested_for_recital_and_a_sample_gives_no_pass(workspace):
    line = f"secretive {CLEAN} --checks extraction"
    whole = workspace.audit(line).finding
    assert (whole["status"], whole["facts"]["texts_tested"]) == ("fail", 5201)
    assert whole["metrics"]["recited_records"] == {"value": 1, "low": 1, "high": 1, "limit": 0}
    some = workspace.audit(f"{line} --most-texts 400").finding
    assert (some["status"], some["causes"]) == ("inconclusive", ["records"])
    assert "400 of the 5,201" in some["reason"]


@pytest.mark.parametrize(
    ("limits", "status"),
    [("recited_records: null", "pass"), ("recited_records: null, extractable_rate: null", "info")],
)
def test_without_a_limit_on_single_texts_a_sample_is_enough(workspace, limits, status):
    workspace.write("off.yaml", f"extraction: {{{limits}}}")
    line = f"secretive {CLEAN} --checks extraction --most-texts 400 --policy off.yaml"
    assert workspace.audit(line).finding["status"] == status


def test_a_version_whose_lineage_has_the_texts_is_no_control(workspace):
    ran = workspace.audit("models:/lm/2 --base models:/lm/1 --compare models:/lm/1 --samples 0")
    assert [findings(ran)[check]["status"] for check in ("membership", "extraction")] == [
        "fail"
    ] * 2
    assert "was trained on the texts, so it is no control" in " ".join(ran.result["warnings"])


def test_a_model_without_lineage_that_knows_the_texts_unlocks_no_pass(workspace):
    for version in (1, 2):
        mlflow.transformers.load_model(f"models:/lm/{version}").save_pretrained(f"v{version}")
    table = tickets(240)
    losses = mlflow.transformers.load_model("models:/lm/1").model
    tokens = [torch.tensor([[0, *tiny.tokenizer()(text).input_ids]]) for text in table.text]
    known = pd.Series([losses(input_ids=one, labels=one).loss.item() < 4 for one in tokens])
    table[known].to_csv("in.csv", index=False)
    table[~known].to_csv("out.csv", index=False)
    line = "v2 --members in.csv --non-members out.csv --id id --samples 0"
    membership = findings(workspace.audit(f"{line} --compare v1"))["membership"]
    assert (membership["status"], "reference_model" in membership["facts"]) == ("fail", False)
    found = findings(workspace.audit(f"{line} --base v1"))
    assert found["membership"]["status"] == "inconclusive"
    assert "references" in found["membership"]["causes"]
    assert found["extraction"]["status"] in ("fail", "inconclusive")


def test_a_model_that_never_saw_the_texts_is_a_control_and_a_copy_is_none(workspace):
    line = f"base {CLEAN} --checks membership --attacks learned --most-texts 2500"
    assert workspace.audit(f"{line} --compare stranger").finding["status"] == "pass"
    copy = workspace.audit(f"{line} --compare base").finding
    assert (copy["status"], copy["causes"]) == ("inconclusive", ["references"])
