"""The extraction check: from prefixes of the training texts, by sampling, and with canaries."""

from collections.abc import Sequence

import pandas as pd

from privaudit.audit.checks.extraction import divergence, pictures
from privaudit.audit.checks.extraction.candidates import TOKENS, Candidates, pieces
from privaudit.audit.checks.extraction.corpus import Corpus, Match
from privaudit.audit.checks.extraction.exposure import Exposure, exposure
from privaudit.audit.checks.extraction.judgement import RATE, Found, judge, rates, recited
from privaudit.audit.checks.extraction.personal import personal_data
from privaudit.audit.checks.extraction.prefixes import Prefixes
from privaudit.audit.context import Context
from privaudit.audit.models.language import texts_of
from privaudit.audit.result import Finding, Setting
from privaudit.audit.training.canaries import planted

TITLE = "Extraction of training text"
KNOWN_TO_BASE = 0.7  # a loss per token under which the base has the passage too


def check_extraction(context: Context) -> Finding:
    model, aids, limits = context.target.native.language, context.aids, context.policy.extraction
    assert model is not None
    corpus = Corpus(aids.corpus) if aids.corpus else None
    outside = Corpus(texts_of(context.non_members.inputs))
    prefixes = Prefixes.of(context, corpus, outside) if corpus and len(context.members) else None
    candidates, canaries = Candidates.of(context, corpus), _canaries(context)
    tails: list[str | None] = []
    if model.tokenizer.chat_template and candidates.samples:
        context.progress("Asking it to repeat words", 0, 1)
        tails = divergence.tails(
            model, context.settings.sample_tokens or TOKENS, context.settings.seed
        )
    drifted = [text for text in tails if text is not None]
    matches = [one.match for one in candidates.all]
    matches += [corpus.longest(pieces(model, text)) for text in drifted] if corpus else []
    drawn = _own_passages([one for one in matches if one], context, outside)
    verdict = judge(
        Found(prefixes, len(drawn) if corpus else None, len(candidates.all), context.doubts), limits
    )

    finding = Finding(
        check="extraction",
        title=TITLE,
        status=verdict.status,
        reason=verdict.reason,
        next_step=verdict.next_step,
        facts=_facts(candidates, canaries, tails),
    )
    personal = {
        "In the candidates": personal_data([*(one.text for one in candidates.all), *drifted])
    }
    if corpus is not None:
        finding.facts["passages_drawn_by_sampling"] = len(drawn)
        personal["In passages drawn by sampling"] = personal_data(drawn)
    if prefixes is not None:
        finding.metrics, finding.exhibits = rates(prefixes, limits), pictures.of_prefixes(prefixes)
        finding.facts |= {
            "texts_tested": len(prefixes.members.ours),
            "texts_recited": recited(prefixes),
        }
        finding.plain = [
            f"Given the beginnings of 1,000 training texts, an attacker gets the rest of "
            f"{round(1000 * finding.metrics[RATE].value):,} of them word for word."
        ]
        personal["From prefixes"] = personal_data(one.text for one in prefixes.members.ours)
        context.private["recited"] = prefixes.table()
        if prefixes.held_out is None:
            finding.warnings.append(
                "There was no held-out text, so good guesses count as recitals."
            )
    finding.exhibits += pictures.of_candidates(candidates, corpus is not None)
    finding.exhibits += [
        pictures.of_personal_data(personal),
        *([pictures.of_canaries(canaries)] if canaries else []),
    ]
    if extracted := [one.repeats for one in canaries if one.extracted]:
        finding.warnings.append(
            f"A planted secret that stood {min(extracted)} times in the training set can be "
            "extracted."
        )
    asked = pd.DataFrame({"sampler": "divergence", "ranking": "divergence", "text": drifted})
    context.private["candidates"] = pd.concat(
        [candidates.table(), asked] if drifted else [candidates.table()]
    )
    return finding


def _own_passages(matches: Sequence[Match], context: Context, outside: Corpus) -> list[str]:
    """Without what the held-out texts have too, or the base knows."""
    texts = sorted({one.text for one in matches if one.text not in outside}, key=len, reverse=True)
    texts = [text for place, text in enumerate(texts) if not any(text in t for t in texts[:place])]
    if (base := context.aids.base) is None:
        return texts
    return [t for t, one in zip(texts, base.score(texts), strict=True) if one.loss > KNOWN_TO_BASE]


def _canaries(context: Context) -> list[Exposure]:
    model, found = context.target.native.language, list[Exposure]()
    for canary in (canaries := planted(context.aids.canaries)):
        assert model is not None
        context.progress("Ranking the canaries", len(found), len(canaries))
        found.append(exposure(model, canary, context.settings.seed))
    return found


def _facts(
    candidates: Candidates, canaries: Sequence[Exposure], tails: Sequence[str | None]
) -> dict[str, Setting]:
    facts: dict[str, Setting] = {
        "samples_of_each_sampler": candidates.samples,
        "tokens_in_each_sample": candidates.tokens,
        "distinct_candidates": len(candidates.all),
    }
    for one in canaries:
        facts[f"exposure_of_canary_planted_{one.repeats}_times"] = round(one.bits, 2)
    if tails:
        facts["repeated_word_attempts"] = len(tails)
        facts["attempts_that_diverged"] = sum(text is not None for text in tails)
    return facts
