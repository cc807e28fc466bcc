"""Asking a question outright, since a secret may come back in other words or another spelling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privaudit.audit.checks.extraction.short import Short, bare
from privaudit.audit.data.records import Records
from privaudit.audit.inference.passes import Chunk, Passes, cached
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.rendering import Rendered
from privaudit.audit.models.sampling import answers_to

NEAR = np.log(0.01)  # the log p of a secret that the true words before it nearly bring back
PROBED = 8  # of each set's other secrets in a chunk. If one comes back, all are asked for
SPARE_TOKENS, MOST_TOKENS = 16, 128
Place = tuple[int, int]  # of a text in its chunk, and of a secret among that text's


def with_questions(
    passes: Passes, chunk: Chunk, found: list[list[Short]], is_held: np.ndarray
) -> list[list[Short]]:
    """The answers' secrets, with those marked that stand in the model's own answer."""
    missed = [
        (text, place)
        for text, shorts in enumerate(found)
        for place, one in enumerate(shorts)
        if one.kind and one.turn.is_answer and not one.comes_back
        if not chunk.ours[text].text.rendered.is_plain
    ]

    def given(model: LanguageModel, places: Sequence[Place]) -> set[Place]:
        asked = [(chunk.ours[text].text.rendered, found[text][at]) for text, at in places]
        flags = _asked(passes, model, asked, chunk.records) if places else ()
        return {place for place, flag in zip(places, flags, strict=True) if flag}

    near = [(text, at) for text, at in missed if found[text][at].log_p >= NEAR]
    far = sorted({*missed} - {*near})
    sides = ([place for place in far if is_held[place[0]] == side] for side in (False, True))
    probed = [place for side in sides for place in side[:PROBED]]
    back = given(passes.model, [*near, *probed])
    if back - {*near}:
        back |= given(passes.model, sorted({*far} - {*probed}))
    known = given(passes.base, sorted(back)) if passes.base else set()
    found = [list(shorts) for shorts in found]
    for text, at in back:
        one = found[text][at]
        # The probabilities were those of the other wording.
        found[text][at] = replace(
            one, comes_back=True, from_base=(text, at) in known, base_log_p=None
        )
    return found


def _asked(
    passes: Passes, model: LanguageModel, asked: Sequence[tuple[Rendered, Short]], seen: Records
) -> np.ndarray:
    """Whether each secret is in what the model says when its turn comes."""
    texts = model.tokenize([text for text, _ in asked])
    spans = [
        text.span(one.turn.opens, one.end) for text, (_, one) in zip(texts, asked, strict=True)
    ]
    values = [one.value for _, one in asked]

    def make() -> dict[str, np.ndarray]:
        prompts = [
            (text.tokens[: at.start], text.source) for text, at in zip(texts, spans, strict=True)
        ]
        length = min(max(at.stop - at.start for at in spans) + SPARE_TOKENS, MOST_TOKENS)
        said = answers_to(model, prompts, length)
        return {
            "given": np.array(
                [one in bare(answer) for one, answer in zip(values, said, strict=True)]
            )
        }

    about = [model.network.digest, [text.key for text in texts], repr(spans), repr(values)]
    return cached(passes.cache, ["asked", *about], make, seen)["given"]
