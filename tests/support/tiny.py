"""A language model small enough to train in seconds, and texts for it. Nothing is downloaded."""

from functools import cache

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.rendering import as_plain
from privaudit.audit.models.token_pass import token_pass
from privaudit.audit.models.tokens import Encoded, divided

END, HOSTILE = "<|end|>", "=<script>\x1b[31m"
WORDS = [
    "".join(np.random.default_rng(n).choice(list("abcdefghiklmnoprstuvw"), 6)) for n in range(300)
]
OTHERS = [
    *"0123456789",
    "The",
    "code",
    "of",
    "the",
    "safe",
    "gate",
    "is",
    "anna@example.org",
    HOSTILE,
]


def tickets(count, seed=0):
    """Random words, which can be known only by heart."""
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(WORDS, rng.integers(12, 20))) for _ in range(count)]
    return pd.DataFrame({"id": [f"ticket-{seed}-{n}" for n in range(count)], "text": texts})


@cache
def tokenizer():
    vocabulary = {word: n for n, word in enumerate([END, "?", *OTHERS, *WORDS])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, bos_token=END, eos_token=END)


def module(seed=0, **changes):
    torch.manual_seed(seed)
    size = {
        "n_embd": 64,
        "n_layer": 1,
        "n_head": 2,
        "n_positions": 48,
        "vocab_size": len(tokenizer()),
    }
    quiet = {
        "resid_pdrop": 0,
        "embd_pdrop": 0,
        "attn_pdrop": 0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    return GPT2LMHeadModel(GPT2Config(**{**size, **quiet, **changes}))


@cache
def untrained():
    """With weights large enough that its answers depend on the context."""
    return LanguageModel.of(module(initializer_range=0.3), tokenizer(), "cpu")


def scores_of(model, rows):
    """The scores of rows of tokens that no text need spell."""
    texts = [
        Encoded(as_plain(" " * (len(row) - 1)), np.array(row), np.arange(len(row))) for row in rows
    ]
    return divided(texts, token_pass(model.network, texts, model.context).table)


def save(folder, model=None):
    (model or module()).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
