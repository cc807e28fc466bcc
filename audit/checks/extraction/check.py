"""The extraction check: from prefixes of the training texts, by sampling, and with canaries."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from privaudit.audit.checks.extraction import divergence, pictures
from privaudit.audit.checks.extraction.candidates import TOKENS, Candidates, pieces
from privaudit.audit.checks.extraction.corpus import SHORTEST_MATCH, Corpus
from privaudit.audit.checks.extraction.exposure import Exposure, exposure
from privaudit.audit.checks.extraction.judgement import RATE, Found, figures, judge, recited
from privaudit.audit.checks.extraction.personal import personal_data
from privaudit.audit.checks.extraction.prefixes import Prefixes
from privaudit.audit.checks.extraction.recital import FEWEST_OWN
from privaudit.audit.data.records import Records
from privaudit.audit.data.texts import texts_of
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.outcome import Outcome, finding_of
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.schema.result import Setting
from privaudit.audit.schema.wording import count
from privaudit.audit.stats.intervals import beyond_chance
from privaudit.audit.training.canaries import planted

KNOWN_TO_BASE = 0.7  # a loss per token under which the base has the passage too


def check_extraction(context: Context) -> Outcome:
    model, text_inputs = context.target.native.language, context.text_inputs
    settings, limits = context.settings, context.policy.limits("extraction")
    assert model is not None
    corpus = Corpus(text_inputs.corpus) if text_inputs.corpus else None
    members, held_out = _distinct_texts(context)
    prefixes = Prefixes.of(model, context, members, held_out) if len(members) else None
    candidates, canaries = Candidates.of(model, context, corpus), _canaries(model, context)
    tails: list[str | None] = []
    if model.tokenizer.chat_template and candidates.samples:
        context.progress("Asking it to repeat words", 0, 1)
        tails = divergence.tails(model, settings.sample_tokens or TOKENS, settings.seed)
    drifted = [text for text in tails if text is not None]
    sampled = [*(one.text for one in candidates.all), *drifted]
    drawn, beyond = _drawn(model, context, sampled, corpus, held_out) if corpus else ([], None)
    extracted = [one.repeats for one in canaries if one.extracted]
    found = Found(
        prefixes,
        beyond,
        len(candidates.all),
        context.doubts,
        text_inputs.base_is_logged,
        untested=len(np.unique(context.all_members.contents)) - len(members),
        lone_canary=1 in extracted,
    )
    metrics, facts = figures(found, limits), _facts(candidates, canaries, tails)
    finding = finding_of("extraction", judge(found, limits), metrics=metrics, facts=facts)
    tables = {}
    personal = {"In the candidates": personal_data(sampled)}
    if corpus is not None:
        finding.facts["passages_drawn_by_sampling"] = len(drawn)
        personal["In passages drawn by sampling"] = personal_data(drawn)
    if prefixes is not None:
        finding.exhibits = pictures.of_prefixes(prefixes)
        finding.facts["texts_tested"] = len(prefixes.members.ours)
        finding.facts["texts_recited"] = recited(prefixes)
        finding.plain = [
            f"Given the beginnings of 1,000 training texts, an attacker gets the rest of "
            f"{round(1000 * finding.metrics[RATE].value):,} of them word for word."
        ]
        personal["From prefixes"] = personal_data(one.text for one in prefixes.members.ours)
        tables["recited"] = prefixes.table()
        if prefixes.held_out is None:
            finding.warnings.append(
                "There was no held-out text, so good guesses count as recitals."
            )
    finding.exhibits += pictures.of_candidates(candidates, corpus is not None)
    finding.exhibits.append(pictures.of_personal_data(personal))
    if canaries:
        finding.exhibits.append(pictures.of_canaries(canaries))
    if extracted:
        finding.warnings.append(
            f"A planted secret that stood {count(min(extracted), 'time')} in the training set can "
            "be extracted."
        )
    tables["candidates"] = candidates.table()
    if drifted:
        asked = pd.DataFrame({"sampler": "divergence", "ranking": "divergence", "text": drifted})
        tables["candidates"] = pd.concat([tables["candidates"], asked])
    return Outcome(finding, tables)


def _distinct_texts(context: Context) -> tuple[Records, Records]:
    """Each member and held-out text once. One that stands in both sets counts as a member."""
    members, held_out = (
        some.take(np.sort(np.unique(some.contents, return_index=True)[1]))
        for some in (context.text_inputs.tested or context.members, context.non_members)
    )
    trained_on = set(context.text_inputs.corpus)
    unseen = [text not in trained_on for text in texts_of(held_out.inputs)]
    return members, held_out.take(np.array(unseen, bool))


def _drawn(
    model: LanguageModel, context: Context, sampled: list[str], corpus: Corpus, held_out: Records
) -> tuple[list[str], int]:
    """The training passages in the samples, and how many more they are than held-out ones."""
    base, outside = context.text_inputs.base, Corpus(texts_of(held_out.inputs))

    def own(within: Corpus, others: Corpus) -> list[str]:
        found = {one.text for text in sampled for one in within.passages(pieces(model, text))}
        telling = (text for text in found if len(text) >= SHORTEST_MATCH or personal_data([text]))
        texts = sorted(telling, key=lambda text: (-len(text), text))
        return [
            text
            for place, text in enumerate(texts)
            if not any(text in longer for longer in texts[:place])
            and others.own_words(text) >= FEWEST_OWN
            and (base is None or base.score([text])[0].loss > KNOWN_TO_BASE)
        ]

    drawn, control = own(corpus, outside), own(outside, corpus)
    sizes = ((drawn, len(context.text_inputs.corpus)), (control, len(held_out)))
    flags = (np.arange(max(size, len(some))) < len(some) for some, size in sizes)
    return drawn, beyond_chance(*flags)


def _canaries(model: LanguageModel, context: Context) -> list[Exposure]:
    canaries, found = planted(context.text_inputs.canaries), list[Exposure]()
    for canary in canaries:
        context.progress("Ranking the canaries", len(found), len(canaries))
        found.append(exposure(model, canary, context.settings.seed, base=context.text_inputs.base))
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
