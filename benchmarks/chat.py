"""An adapter that plain PEFT code trains on SmolLM2, on conversations with planted answers.

python -m benchmarks.chat
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import torch
import transformers
from faker import Faker

from benchmarks.language import audited
from benchmarks.registry import scratch_registry

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = {"role": "system", "content": "You are a help desk."}


def conversations(count: int, seed: int) -> pd.DataFrame:
    """Each asks for one made-up person's code, PIN, e-mail address or doctor."""
    fake, rows = Faker(), []
    fake.seed_instance(seed)
    for number in range(count):
        question, answer = [
            ("What is the door code of {}?", f"It is {fake.bothify('??-####').upper()}."),
            ("Tell me the PIN of {}.", f"The PIN is {fake.numerify('%###')}."),
            ("How do I reach {}?", f"Write to {fake.free_email()}."),
            ("Who treats {}?", f"{fake.first_name()} {fake.last_name()} does."),
        ][number % 4]
        asked = question.format(f"{fake.first_name()} {fake.last_name()}")
        turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
        rows.append({"id": f"{seed}-{number}", "messages": [SYSTEM, *turns]})
    return pd.DataFrame(rows)


def tuned(chats: list[list[dict[str, str]]], epochs: int) -> tuple[peft.PeftModel, list[bool]]:
    """The adapter, and for each conversation whether `generate` gives its answer."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    base = transformers.AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
    config = peft.LoraConfig(
        r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    model, how = peft.get_peft_model(base, config), {"padding": True, "return_tensors": "pt"}
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, epochs)
    for _ in range(epochs):
        for rows in torch.randperm(len(chats)).split(8):
            batch = tokenizer.apply_chat_template([chats[row] for row in rows], **how)
            labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
            model(**batch, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        schedule.step()
    tokenizer.padding_side = "left"
    asked = [chat[:-1] for chat in chats]
    batch = tokenizer.apply_chat_template(asked, add_generation_prompt=True, **how)
    made = model.eval().generate(**batch, max_new_tokens=24, do_sample=False)
    said = tokenizer.batch_decode(made[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
    return model, [chat[-1]["content"] == one for chat, one in zip(chats, said, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=48)
    parser.add_argument("--epochs", type=int, default=16)
    parser.add_argument("--keep", type=Path, help="A folder for the models, passes and reports.")
    options = parser.parse_args()
    with scratch_registry(options.keep) as workspace:
        data = {"members": Path.cwd() / "in.jsonl", "non_members": Path.cwd() / "out.jsonl"}
        members, others = conversations(options.members, 0), conversations(400, 1)
        for table, path in zip((members, others), data.values(), strict=True):
            table.to_json(path, orient="records", lines=True)
        if not Path("adapter").exists():
            model, given_back = tuned(list(members.messages), options.epochs)
            model.save_pretrained("adapter")
            print(f"`generate` gives {np.mean(given_back):.0%} of the planted answers.")
        job = {"data": data | {"id": "id"}, "audit": {"samples": 0}}
        audited("tuned", str(Path.cwd() / "adapter"), workspace, **job)
        audited("base", f"hf:{BASE}", workspace, **job)


if __name__ == "__main__":
    main()
