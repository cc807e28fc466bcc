"""What counts as a text."""

import re
import zlib

import pandas as pd

from privaudit.audit.data.records import Inputs
from privaudit.audit.schema.errors import InputError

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


UNSCORED = 20.0  # the loss of a text that has no token to score


def texts_of(inputs: Inputs) -> list[str]:
    if not isinstance(inputs, pd.DataFrame) or inputs.shape[1] != 1:
        raise InputError("The model reads one column of text. Name it with --text.")
    refuse_unless_plain(column := inputs.iloc[:, 0])
    return list(column.astype(object).fillna("").astype(str))


def compressed(text: str) -> int:
    return len(zlib.compress(text.encode(errors="replace")))
