"""The membership check: train references, attack, and add references if the verdict is open."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from privaudit.audit.checks.membership import judgement, resemblance
from privaudit.audit.checks.membership.assessment import FEWEST_PEOPLE, assess
from privaudit.audit.checks.membership.attack import Attack
from privaudit.audit.checks.membership.attacks import table
from privaudit.audit.checks.membership.evidence import Evidence, plain_numbers
from privaudit.audit.checks.membership.finding import TITLE, Look, finding_of
from privaudit.audit.checks.membership.pool import Pool
from privaudit.audit.checks.membership.references import Reference, References
from privaudit.audit.checks.membership.scoring import Truth, thin
from privaudit.audit.checks.membership.signals import MOST_CLASSES_KEPT, Access, Signals, measure
from privaudit.audit.context import Context
from privaudit.audit.models.predictor import Predictor
from privaudit.audit.result import Finding
from privaudit.audit.training.choice import own_recipe, surrogates
from privaudit.audit.training.executor import Executor
from privaudit.audit.training.recipe import Recipe

REFERENCES = 4
MORE_REFERENCES = 8


def check_membership(context: Context) -> Finding:
    people = [len(set(side.people)) for side in (context.members, context.non_members)]
    if min(people) < FEWEST_PEOPLE:
        verdict = judgement.too_few(*people, limits=context.policy.membership.by_metric())
        return Finding(
            check="membership",
            title=TITLE,
            status="inconclusive",
            reason=verdict.reason,
            next_step=verdict.next_step,
        )

    settings, target, pool = context.settings, context.target, Pool.of(context)
    defaults = (
        table.FOR_LABELS
        if target.labels_only
        else table.FOR_VALUES
        if target.task.is_regression
        else table.FOR_SCORES
    )
    chosen = table.select_attacks(settings.attacks or ["default"], defaults)
    unfit = {attack.name: reason for attack in chosen if (reason := _unfit(attack, target))}
    attacks = [attack for attack in chosen if attack.name not in unfit]

    shadows = max((attack.shadows for attack in attacks), default=0)
    usual = REFERENCES if any(attack.references >= 2 for attack in attacks) else 0
    count = max(usual, shadows) if settings.references is None else settings.references
    access = Access(
        target.labels_only, gradients=any(attack.signal == "gradients" for attack in attacks)
    )
    with Executor(settings.workers) as executor:
        references = References(context, pool.records, access, executor)
        recipe = (context.recipe or own_recipe(target, context.members)) if count else None
        may_shorten = not shadows and not settings.full_references
        if recipe is not None:
            references.prepare(
                _wanted(recipe, count, may_shorten and recipe.has_short_form(pool.records))
            )
        context.progress("Querying the model", 0, 1)
        signals = measure(target, pool.records, access)
        context.progress("Querying the model", 1, 1)
        if recipe is None and count:
            recipe = _closest_surrogate(references, signals, may_shorten)

        audit = _Audit(context, pool, references, signals, recipe, attacks, unfit)
        short = recipe is not None and may_shorten and recipe.has_short_form(pool.records)
        may_add = settings.references is None and count > 0 and (short or count < MORE_REFERENCES)
        look = audit.look(count, short, judgement.FIRST_LOOK if may_add else judgement.ONLY_LOOK)
        if may_add and look.judgement.references_may_help:
            look = audit.look(MORE_REFERENCES, False, judgement.SECOND_LOOK)

    if look.assessment.outcomes and not (headline := look.assessment.outcomes[0]).attack.sampled:
        context.private.update(pool.answers(headline, context.asked))
    return finding_of(look, chosen, pool, context)


@dataclass(frozen=True)
class _Audit:
    context: Context
    pool: Pool
    references: References
    signals: Signals
    recipe: Recipe | None
    attacks: Sequence[Attack]
    unfit: dict[str, str]
    answers: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def look(self, count: int, short: bool, alpha: float) -> Look:
        context, settings = self.context, self.context.settings
        assessment = assess(
            self._evidence(count, short),
            self.pool.truth,
            self.attacks,
            budget=settings.fpr_budget,
            seed=settings.seed,
            ask=self._ask,
            progress=context.progress,
        )
        assessment = replace(assessment, not_tested={**self.unfit, **assessment.not_tested})
        is_guess = self.recipe is not None and self.recipe.is_guess
        # A target with fewer records than a reference is noisier, and so further from them.
        noisier = max(1.0, (1 + len(self.pool.records) / 2 / self.pool.truth.member.sum()) / 2)
        standard = judgement.Standard(
            context.policy.membership.by_metric(),
            alpha,
            noisier * (resemblance.TOLERANCE_FOR_GUESS if is_guess else resemblance.TOLERANCE),
            context.doubts,
            [attack.name for attack in table.select_attacks(_named(settings.attacks))],
        )
        return Look(
            assessment, standard, *judgement.judge(assessment, standard), self.recipe, short
        )

    def _evidence(self, count: int, short: bool) -> Evidence:
        records, task = self.pool.records, self.context.target.task
        wanted = [] if self.recipe is None else _wanted(self.recipe, count, short)
        measured = self.references.signals(wanted, f"Training {count} references")
        names = [name for name in self.signals if measured and all(name in one for one in measured)]
        inside = np.array([self.references.inside(r.number) for r in wanted], dtype=bool).reshape(
            -1, len(records)
        )
        targets = task.targets(records.labels)
        return Evidence(
            self.signals,
            {name: np.stack([one[name] for one in measured], axis=1) for name in names},
            inside.T,
            np.zeros(len(records), int) if task.is_regression else targets,
            plain_numbers(records.features, targets),
        )

    def _ask(self, attack: Attack, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        """Queries are dear, so a second look takes the answers of the first."""
        if attack.name not in self.answers and attack.query is not None:
            rows, settings = np.arange(len(truth.member)), self.context.settings
            if attack.sampled:
                rows = thin(
                    rows[truth.known], truth.member, settings.boundary_records // 2, settings.seed
                )
            self.answers[attack.name] = (
                rows,
                attack.query(self.context, self.pool.records.take(rows)),
            )
        return self.answers[attack.name]


def _named(attacks: Sequence[str] | None) -> list[str]:
    """The words "all" and "default" mean those that apply."""
    return [name for name in attacks or () if name.strip().lower() not in ("all", "default")]


def _wanted(recipe: Recipe, count: int, short: bool) -> list[Reference]:
    return [Reference(recipe, number, short) for number in range(count)]


def _unfit(attack: Attack, target: Predictor) -> str | None:
    """Why this attack cannot be run against this kind of model."""
    if attack.signal == "gradients" and target.native.network is None:
        return "It needs a PyTorch model."
    needs_classes = attack.access == "labels" or attack.signal in ("entropy", "top", "posterior")
    if target.task.is_regression:
        return "It needs a classifier." if needs_classes else None
    if (
        target.labels_only
        and attack.access != "labels"
        and (needs_classes or attack.references < 2)
    ):
        return "It needs scores, and the model gives labels only."
    if attack.signal == "posterior" and len(target.task.classes) > MOST_CLASSES_KEPT:
        return f"It needs at most {MOST_CLASSES_KEPT} classes."
    return None


def _closest_surrogate(references: References, target: Signals, may_shorten: bool) -> Recipe:
    """Each family trains two references. The winner's count towards its own."""
    families = surrogates(references.pool, references.context.target.task)
    wanted = [
        Reference(family, number, may_shorten and family.has_short_form(references.pool))
        for family in families
        for number in (0, 2)
    ]
    signals = references.signals(wanted, "Trying surrogate families")
    distances = [
        resemblance.distance(target, *pair)
        for pair in zip(signals[::2], signals[1::2], strict=True)
    ]
    return families[int(np.argmin(distances))]
