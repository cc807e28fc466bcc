"""The membership check on a language model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from privaudit.audit.attacks.table import select_attacks
from privaudit.audit.checks.membership.finding import Round, membership_finding
from privaudit.audit.checks.membership.pool import Pool
from privaudit.audit.data.texts import compressed, texts_of
from privaudit.audit.inference.assessment import assess
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.evidence import Evidence, plain_text
from privaudit.audit.inference.judgement import TEXT_REMEDIES
from privaudit.audit.inference.outcome import Outcome
from privaudit.audit.inference.scoring import Truth
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.schema.doubts import SAME_POPULATION, Doubt
from privaudit.audit.tasks.language import of_tokens

GIVE_BASE = "Give a model that never saw the texts as --base."
NO_BASE = Doubt(
    "No leak was shown, but an attack needs a model that never saw the texts to calibrate it, and "
    "there is none.",
    GIVE_BASE,
    "references",
)
KNOWING_BASE = Doubt(
    "No leak was shown, but the base knows the members better than the non-members. If it was "
    "trained on them, it hides what this model knows.",
    f"{GIVE_BASE} If it is one: {SAME_POPULATION}",
    "references",
)
VETTING_ALPHA = 0.02


def check_texts(context: Context) -> Outcome:
    model, settings, progress = context.target.native.language, context.settings, context.progress
    assert model is not None
    pool = Pool.of(context)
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
    reference, doubts = _reference(context, texts, np.column_stack(blind), pool.truth)
    if reference is not None:
        theirs = of_tokens(reference.score(texts))
        signals |= {f"reference_{name}": values for name, values in theirs.items()}
        blind += [theirs["loss"], theirs["min_k"]]
    nothing = np.zeros((len(texts), 0), bool), np.zeros(len(texts), int)
    evidence = Evidence(signals, {}, *nothing, np.column_stack(blind).astype(np.float32))

    attacks = select_attacks(settings.attacks or ["default"], context.target.task)
    budget, seed = settings.fpr_budget, settings.seed
    assessment = assess(evidence, pool.truth, attacks, budget=budget, seed=seed, progress=progress)
    round_ = Round.of(context, pool, assessment, doubts)
    if round_.judgement.status == "fail":
        round_ = replace(round_, judgement=replace(round_.judgement, next_step=TEXT_REMEDIES))
    tables = pool.answers(assessment.outcomes[0], context.asked) if assessment.outcomes else {}
    finding = membership_finding(round_, attacks, context)
    if reference is not None:
        finding.facts |= {"reference_model": reference.name, "references_from": "base"}
    return Outcome(finding, tables)


def _reference(
    context: Context, texts: Sequence[str], plain: np.ndarray, truth: Truth
) -> tuple[LanguageModel | None, list[Doubt]]:
    """The base, or else the first model to compare that is not seen to know the members."""

    def knows_members(model: LanguageModel) -> bool:
        """Whether it finds the members easier than their length and vocabulary explain."""
        scores = model.score(texts, context.progress, "Scoring them with the base")
        losses = np.array([one.loss for one in scores])
        ease = LinearRegression().fit(plain, losses).predict(plain) - losses
        return truth.scored(ease, cross_fitted=False).auc(VETTING_ALPHA).low > 0.5

    # A base is kept even so: it may show that the sets differ, which spares a false alarm.
    if (base := context.text_inputs.base) is not None:
        return base, [KNOWING_BASE] if knows_members(base) else []
    other = next((one for one in context.text_inputs.comparisons if not knows_members(one)), None)
    return other, [] if other else [NO_BASE]
