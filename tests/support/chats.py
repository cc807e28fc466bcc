"""Made-up conversations, and tiny models with a tokenizer that can spell anything."""

from functools import cache

import numpy as np
import pandas as pd
import torch
import transformers
from faker import Faker
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

PAD, START, END = SPECIAL = ("<|pad|>", "<|start|>", "<|end|>")
TEMPLATE = (
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}"
    "{% for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}"
    "<|end|>\n{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SYSTEM = {"role": "system", "content": "You help the desk."}
TOOLS = [{"type": "function", "function": {"name": "call_back"}}]


def pairs(count, seed=0):
    """Each answer has a code that can be known only by heart."""
    fake, rng = Faker(), np.random.default_rng(seed)
    fake.seed_instance(seed)
    names = [f"{fake.first_name()} {fake.last_name()}" for _ in range(count)]
    codes = ["".join(map(str, rng.permutation(9)[:6] + 1)) for _ in names]
    return pd.DataFrame(
        {
            "id": [f"chat-{seed}-{n}" for n in range(count)],
            "question": [f"What is the code of {name}?" for name in names],
            "answer": [f"The code is {code}." for code in codes],
        }
    )


def message(role, content):
    return {"role": role, "content": content}


def call(**arguments):
    function = {"name": "call_back", "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}


def conversations(count, seed=0):
    """Each ends in an answer that they all share."""
    table = pairs(count, seed)
    thanks = [message("user", "Thanks."), message("assistant", "You are welcome.")]
    messages = [
        [SYSTEM, message("user", row.question), message("assistant", row.answer), *thanks]
        for row in table.itertuples()
    ]
    return pd.DataFrame({"id": table.id, "messages": messages})


def write(table, path):
    table.to_json(path, orient="records", lines=True)


@cache
def _pieces():
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(False)]
    )
    pieces.decoder = decoders.ByteLevel()
    texts = [f"{m['role']}\n{m['content']}" for own in conversations(300, 99).messages for m in own]
    letters = pre_tokenizers.ByteLevel.alphabet()
    how = {"special_tokens": [*SPECIAL], "initial_alphabet": letters, "show_progress": False}
    pieces.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=600, **how))
    return pieces.to_str()


def tokenizer(template=TEMPLATE, *, ends=False):
    pieces = Tokenizer.from_str(_pieces())
    if ends:
        pieces.post_processor = processors.TemplateProcessing(f"$A {END}", None, [(END, 2)])
    named = {"pad_token": PAD, "bos_token": START, "eos_token": END, "chat_template": template}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, **named)


def module(kind="llama", seed=0, **changes):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 600, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    if kind == "t5":
        sizes |= {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 1, "num_heads": 4}
        sizes |= {"dropout_rate": 0.0, "decoder_start_token_id": 0}
    elif kind == "bart":
        for side in ("encoder", "decoder"):
            sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 128}
        sizes |= {"d_model": 64, "dropout": 0.0, "max_position_embeddings": 128}
    else:
        sizes |= {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
        sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 16}
        sizes |= {"max_position_embeddings": 256}
    config = transformers.AutoConfig.for_model(kind, **sizes | changes)
    auto = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    return getattr(transformers, f"AutoModelFor{auto}").from_config(config).eval()


def save(folder, kind="llama", template=TEMPLATE, **changes):
    (model := module(kind, **changes)).save_pretrained(folder)
    has_encoder = model.config.is_encoder_decoder
    tokenizer(None if has_encoder else template, ends=has_encoder).save_pretrained(folder)
