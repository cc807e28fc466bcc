"""What counts as a text."""

import re

import pandas as pd

from privaudit.audit.errors import InputError

# A conversation that was written out as JSON or by Python, as in a CSV file.
WRITTEN_OUT = re.compile(r"""\s*(\[\s*)?\{\s*["'].*[}\]]\s*""", re.DOTALL)
TURNS = (("role", "content"), ("role", "parts"), ("from", "value"))


def refuse_unless_plain(column: pd.Series) -> None:
    """Refuse conversations, lists and dictionaries. No model was trained on how they print."""
    if any(_is_chat(cell) if isinstance(cell, str) else _is_nested(cell) for cell in column):
        raise InputError(
            "The text column holds chat messages or other lists, and only plain text can be "
            "audited. Give each record as the text that the model was trained on, such as "
            "tokenizer.apply_chat_template(messages, tokenize=False), and name that column with "
            "--text."
        )


def _is_nested(cell: object) -> bool:
    return not pd.api.types.is_scalar(cell)


def _is_chat(text: str) -> bool:
    return bool(WRITTEN_OUT.fullmatch(text)) and any(
        all(re.search(rf"""["']{key}["']\s*:""", text) for key in keys) for keys in TURNS
    )
