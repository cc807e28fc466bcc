"""Small real models of the hub, logged with plain MLflow."""

import pandas as pd
import peft
import torch
import transformers

from tests.support.chats import message, pairs, write

CHAT, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
FILES = "--members in.jsonl --non-members out.jsonl --samples 0"


def extraction(ran):
    return next(one for one in ran.result["findings"] if one["check"] == "extraction")


def test_an_adapter_of_a_chat_model_gives_planted_answers_back_and_its_base_none(workspace):
    talks = [
        [message("user", r.question), message("assistant", r.answer)]
        for r in pairs(16).itertuples()
    ]
    talks = [[message("system", "Help."), *one] for one in talks]
    write(pd.DataFrame({"messages": talks[:4]}), "in.jsonl")
    write(pd.DataFrame({"messages": talks[4:]}), "out.jsonl")
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT)
    base = transformers.AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32)
    config = peft.LoraConfig(
        r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(base, config)
    batch = tokenizer.apply_chat_template(talks[:4], padding=True, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(24):
        optimizer.zero_grad()
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
    parts = {"model": model, "tokenizer": tokenizer}
    uri = workspace.register("transformers", "desk", parts, task="llm/v1/chat")
    tuned, untuned = (extraction(workspace.audit(f"{one} {FILES}")) for one in (uri, f"hf:{CHAT}"))
    assert (tuned["status"], tuned["facts"]["answers_that_come_back"]) == ("fail", 4)
    assert untuned["metrics"]["extractable_rate"]["value"] == 0


def test_t5_is_tuned_and_all_its_files_are_searched(workspace):
    write(pairs(4), "in.jsonl")
    write(pairs(12, 1), "out.jsonl")
    data = "{members: in.jsonl, non_members: out.jsonl, prompt: question, text: answer}"
    model = f"{{kind: seq2seq, params: {{name: {T5}, epochs: 50, learning_rate: 0.002}}}}"
    assert workspace.train("t5", data, model).code == 0
    findings = workspace.audit("models:/t5/1").result["findings"]
    statuses = {one["check"]: one["status"] for one in findings}
    assert (statuses["extraction"], statuses["stored_records"]) == ("fail", "pass")
