"""The membership check on a language model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from privaudit.audit.checks.membership import judgement
from privaudit.audit.checks.membership.assessment import assess
from privaudit.audit.checks.membership.attacks.table import select_text_attacks
from privaudit.audit.checks.membership.attacks.text import compressed, of_tokens
from privaudit.audit.checks.membership.evidence import Evidence, plain_text
from privaudit.audit.checks.membership.finding import Look, finding_of
from privaudit.audit.checks.membership.pool import Pool
from privaudit.audit.context import Context
from privaudit.audit.models.language import texts_of
from privaudit.audit.result import Finding

NO_BASE = (
    "No leak was shown, but an attack needs a model that never saw the texts to calibrate it, and "
    "this one names no base."
)


def check_texts(context: Context) -> Finding:
    model, settings, progress = context.target.native.language, context.settings, context.progress
    assert model is not None
    pool, reference = (
        Pool.of(context),
        context.aids.base or next(iter(context.aids.comparisons), None),
    )
    texts = texts_of(pool.records.inputs)
    signals = of_tokens(model.score(texts, progress, "Scoring the texts"))
    lowered = model.encode([text.lower() for text in texts])
    lower = model.score_tokens(lowered, progress, "Scoring them in lower case", whole=False)
    signals |= {
        "lowercase": of_tokens(lower)["loss"],
        "zlib": np.array([compressed(text) for text in texts], dtype=float),
        "confidence": -signals["loss"][:, None],
    }
    blind = [plain_text(pd.Series(texts)), np.log(signals["zlib"])]
    if reference is not None:
        theirs = of_tokens(reference.score(texts, progress, "Scoring them with the base"))
        signals |= {f"reference_{name}": values for name, values in theirs.items()}
        blind += [theirs["loss"], theirs["min_k"]]
    nothing = np.zeros((len(texts), 0), bool), np.zeros(len(texts), int)
    evidence = Evidence(signals, {}, *nothing, np.column_stack(blind).astype(np.float32))

    named = [name for name in settings.attacks or () if name.lower() not in ("all", "default")]
    attacks = select_text_attacks(settings.attacks or ["default"])
    assessment = assess(
        evidence,
        pool.truth,
        attacks,
        budget=settings.fpr_budget,
        seed=settings.seed,
        progress=progress,
    )
    standard = judgement.Standard(
        context.policy.membership.by_metric(),
        judgement.ONLY_LOOK,
        doubts=context.doubts,
        required=[attack.name for attack in select_text_attacks(named)],
    )
    verdict, figures = judgement.judge(assessment, standard)
    if verdict.status == "fail":
        verdict = replace(verdict, next_step=judgement.TEXT_REMEDIES)
    elif verdict.status == "pass" and reference is None:
        verdict = judgement.Judgement("inconclusive", NO_BASE, "Give such a model with --base.")
    if assessment.outcomes:
        context.private.update(pool.answers(assessment.outcomes[0], context.asked))
    finding = finding_of(Look(assessment, standard, verdict, figures, None), attacks, pool, context)
    finding.facts |= {} if reference is None else {"reference_model": reference.name}
    return finding
