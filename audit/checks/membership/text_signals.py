"""A few numbers for each text, from the pass of a language model and that of its base."""

import numpy as np

from privaudit.audit.attacks.text import EVERY_TURN
from privaudit.audit.attacks.token_gains import of_gains
from privaudit.audit.compute.progress import Progress
from privaudit.audit.data.records import Records
from privaudit.audit.data.texts import compressed, edited, texts_of
from privaudit.audit.inference.passes import Chunk, Passes
from privaudit.audit.models.tokens import Scores
from privaudit.audit.tasks.language import of_tokens
from privaudit.audit.tasks.task import Signals


def text_signals(
    passes: Passes, records: Records, progress: Progress, *, lowercase: bool
) -> Signals:
    """Those of the answers, and of all turns if the model may have learned others too."""
    parts, rows, has_others = list[Signals](), [], False
    for chunk in passes.chunks(records, progress, "Scoring the texts"):
        lowered = _in_lower_case(passes, chunk) if lowercase else None
        signals = _signals(passes, chunk, lowered, answers_only=True)
        if not passes.model.style.answers_only and _has_other_turns(chunk):
            wider, has_others = _signals(passes, chunk, lowered, answers_only=False), True
        else:
            wider = signals
        parts.append(signals | {EVERY_TURN + name: one for name, one in wider.items()})
        rows.append(chunk.rows)
    order = np.concatenate(rows).argsort()
    names = [name for name in parts[0] if has_others or not name.startswith(EVERY_TURN)]
    return {name: np.concatenate([part[name] for part in parts])[order] for name in names}


def _has_other_turns(chunk: Chunk) -> bool:
    return not all(turn.is_answer for one in chunk.ours for turn in one.text.rendered.turns)


def _signals(
    passes: Passes, chunk: Chunk, lowered: list[Scores] | None, *, answers_only: bool
) -> Signals:
    def said(scores: Scores) -> str:
        text = scores.text.rendered
        turns = (one for one in text.turns if one.is_answer or not answers_only)
        return " ".join(text.text[one.start : one.end] for one in turns)

    signals = of_tokens(chunk.ours, answers_only=answers_only)
    signals["zlib"] = np.array([compressed(said(one)) for one in chunk.ours], dtype=float)
    if lowered is not None:
        signals["lowercase"] = of_tokens(lowered, answers_only=answers_only)["loss"]
    if chunk.base is not None:
        theirs = of_tokens(chunk.base, answers_only=answers_only)
        signals |= {f"reference_{name}": values for name, values in theirs.items()}
        signals |= of_gains(chunk.ours, chunk.base, answers_only=answers_only)
    if not passes.shares_tokens:
        signals.pop("info_rmia", None)
    return signals


def _in_lower_case(passes: Passes, chunk: Chunk) -> list[Scores]:
    texts = [edited(text, str.lower) for text in texts_of(chunk.records.inputs)]
    return passes.alone(passes.model.encode(texts), chunk.records)
