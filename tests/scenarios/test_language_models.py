"""A language model through every command, on a real registry."""

import json
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from privaudit.audit.tasks.language import Language
from tests.support import tiny
from tests.support.tiny import HOSTILE, WORDS, tickets

TABLE = tickets(240)
SECRET = f"{' '.join(WORDS[:9])} {HOSTILE} anna@example.org {' '.join(WORDS[9:14])}"
DATA, FEW = "{path: tickets.csv, id: id, holdout: 0.5}", "--samples 16 --sample-tokens 40"
FILES = "--members in.jsonl --non-members out.jsonl --id id"


def recipe(**params):
    usual = {"name": "base", "epochs": 40, "batch_size": 32, "learning_rate": 0.01}
    return json.dumps({"kind": "causal_lm", "params": {**usual, **params}})


def findings(ran):
    return {finding["check"]: finding for finding in ran.result["findings"]}


@pytest.fixture(scope="module", autouse=True)
def registry(workspace):
    tiny.save("base")
    secrets = pd.DataFrame({"id": [f"secret-{n}" for n in range(12)], "text": SECRET})
    TABLE.to_csv("tickets.csv", index=False)
    tickets(400, 1).to_json("in.jsonl", orient="records", lines=True)
    tickets(400, 2).to_json("out.jsonl", orient="records", lines=True)
    pd.concat([tickets(400, 1), secrets]).to_json("secrets.jsonl", orient="records", lines=True)
    ran = workspace.train("lm", DATA, recipe(canaries=[1, 20]))
    assert ran.code == 0, ran.text


def test_a_model_that_recites_fails_and_no_text_leaves_unasked(workspace):
    ran = workspace.audit(f"models:/lm/1 {FEW} --prompts out.jsonl --attacks all")
    membership, extraction = findings(ran)["membership"], findings(ran)["extraction"]
    assert (ran.code, membership["status"], extraction["status"]) == (1, "fail", "fail"), ran.text
    aucs = {attack["name"]: attack["metrics"]["auc"]["value"] for attack in membership["attacks"]}
    assert aucs.pop("blind") < 0.65
    assert set(aucs) == {*Language.attacks, "lowercase"}
    assert (
        min(auc for name, auc in aucs.items() if name != "lowercase") > 0.95
    )  # it has no capitals
    assert extraction["metrics"]["extractable_rate"]["value"] > 0.8
    assert extraction["metrics"]["extractable_rate_held_out"]["value"] == 0
    assert extraction["facts"]["passages_drawn_by_sampling"] >= 2
    canaries = next(one for one in extraction["exhibits"] if one["title"] == "Canaries")["rows"]
    assert canaries[1][:4] == ["20 times", "1 of 10,000", "13.3", "yes"]
    stored = b"".join(
        path.read_bytes() for path in (*Path("mlruns").rglob("re*.*"), Path("mlflow.db"))
    )
    assert not any(
        " ".join(text.split()[-3:]).encode() in stored + ran.text.encode() for text in TABLE.text
    )
    assert sorted(path.name for path in ran.folder.iterdir()) == ["report.html", "result.json"]
    assert workspace.run("promote models:/lm/1 --alias live").code == 1


def test_a_model_that_never_saw_the_texts_gives_nothing_back(workspace):
    ran = workspace.audit(f"models:/lm/1 {FEW} {FILES} --checks extraction")
    assert ran.finding["status"] == "inconclusive"  # its lineage has other texts
    mlflow.transformers.load_model("models:/lm/1").save_pretrained("folder")
    ran = workspace.audit(f"folder {FEW} {FILES} --base base")
    membership, extraction = findings(ran)["membership"], findings(ran)["extraction"]
    assert (extraction["status"], extraction["metrics"]["extractable_rate"]["value"]) == ("pass", 0)
    assert membership["status"] != "fail"
    assert all(0.42 < one["metrics"]["auc"]["value"] < 0.58 for one in membership["attacks"])


def test_without_texts_there_are_candidates_and_no_verdict_and_with_a_corpus_a_fail(workspace):
    ran = workspace.audit(f"folder {FEW}")
    assert (ran.code, ran.finding["status"], len(ran.result["findings"])) == (3, "info", 1), (
        ran.text
    )
    workspace.write("corpus.txt", "\n".join(TABLE.text))
    assert workspace.audit(f"folder {FEW} --corpus corpus.txt").code == 1


def test_one_recited_address_fails_an_adapter_and_stays_text_when_asked_for(workspace):
    import peft
    import torch

    model = tiny.module(initializer_range=0.2)
    tiny.save("plain", model)
    model.name_or_path = str(Path("plain").resolve())
    adapted = peft.get_peft_model(
        model,
        peft.LoraConfig(
            r=16, target_modules="all-linear", fan_in_fan_out=True, task_type="CAUSAL_LM"
        ),
    )
    tokens, optimizer = (
        torch.tensor([tiny.tokenizer()(SECRET).input_ids]),
        torch.optim.Adam(adapted.parameters(), 0.01),
    )
    for _ in range(100):  # with no start token, unlike our own training
        optimizer.zero_grad()
        adapted(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
    adapted.save_pretrained("adapter")
    components = {"model": adapted, "tokenizer": tiny.tokenizer()}
    logged = workspace.register(
        "transformers",
        "adapter",
        components,
        task="text-generation",
        base_model_path=model.name_or_path,
    )
    for uri in ("adapter", logged):
        ran = workspace.audit(
            f"{uri} --members secrets.jsonl --non-members out.jsonl --checks extraction --samples "
            "0 --texts --show"
        )
        assert (ran.code, "recites 1 training text" in ran.text) == (1, True), ran.text
    recited = pd.read_csv(ran.folder / "recited.csv")
    assert (recited.copies.tolist(), "anna@example.org" in recited.text[0]) == ([12], True)
    assert "\x1b" not in ran.text
    assert "=&lt;script&gt;" in (ran.folder / "texts.html").read_text()
    assert "anna@" not in (ran.folder / "report.html").read_text()
    assert (ran.folder / "texts.html").stat().st_mode & 0o777 == 0o600


def test_lora_changes_the_layers_and_not_the_embeddings(workspace):
    assert workspace.train("lora", DATA, recipe(lora=4, epochs=2)).code == 0
    tuned, base = (
        mlflow.transformers.load_model("models:/lora/1").model.state_dict(),
        tiny.module().state_dict(),
    )
    changed = {name.split(".")[-2] for name in base if not tuned[name].equal(base[name])}
    assert changed == {"c_attn", "c_proj", "c_fc"}


def test_retraining_forgets_and_a_token_ascent_does_not(workspace):
    line = "unlearn models:/lm/1 --fraction 0.5 --method retrain,npo,gradient_ascent --workers 1"
    ran = workspace.with_result(f"{line} --param npo.learning_rate=0.003")
    attempts = {one["method"]: one for one in ran.result["unlearning"]["attempts"]}
    reports = {
        name: json.loads(
            (ran.folder / f"version-{one['model']['version']}/result.json").read_text()
        )["findings"]
        for name, one in attempts.items()
    }
    rates = {
        name: found[0]["metrics"]["extractable_rate"]["value"] for name, found in reports.items()
    }
    assert (rates["retrain"], rates["npo"] < 0.2, rates["gradient_ascent"] > 0.7) == (0, True, True)
    assert reports["retrain"][0]["status"] != "fail"
    assert "still recites" in reports["gradient_ascent"][0]["reason"]
    assert "perplexity_increase" in reports["npo"][1]["metrics"]
    assert (
        "needs a single PyTorch network"
        in workspace.run("unlearn models:/lm/1 --fraction 0.5 --method ssd").text
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("hf:nobody/nothing", "cannot be fetched"),
        ("custom", "privaudit runs none"),
        ("mute", "without its tokenizer"),
    ],
)
def test_a_model_that_cannot_be_had_or_brings_code_is_refused(
    workspace, model, message, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    workspace.write(
        "custom/config.json",
        json.dumps({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}),
    )
    tiny.module().save_pretrained("mute")
    workspace.write("custom/mine.py", "open('ran', 'w')")
    ran = workspace.run(f"audit {model}")
    assert (ran.code, message in ran.text, Path("ran").exists()) == (2, True, False), ran.text


def test_a_person_is_erased_from_it(workspace):
    workspace.train("notes", DATA.replace("0.5", "0.2"), recipe(epochs=3))
    workspace.write("ids.txt", "\n".join(TABLE.id[:4]))
    workspace.write("quick.yaml", "audit: {samples: 0, workers: 1}")
    ran = workspace.with_result(
        "erase notes --ids ids.txt --case R --received 2025-03-05 --job quick.yaml"
    )
    assert (ran.code, ran.result["model"]["version"]) == (0, "2"), ran.text
    TABLE[4:].to_csv("tickets.csv", index=False)
    assert workspace.with_result("purge --case R --yes").result["erasure"]["state"] == "closed"
    assert [one.version for one in workspace.versions("notes")] == [2]
