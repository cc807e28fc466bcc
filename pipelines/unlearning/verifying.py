"""From candidates to their results, and to one result that compares them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import mlflow

from privaudit.audit.checks.unlearning.check import Candidate, Verified, verify
from privaudit.audit.checks.unlearning.comparison import comparison, name_of
from privaudit.audit.checks.unlearning.trial import Trial
from privaudit.audit.context import Context
from privaudit.audit.policy import Policy
from privaudit.audit.progress import Progress
from privaudit.audit.result import Attempt, Cost, Finding, ModelInfo, Result, Unlearning, verdict_of
from privaudit.audit.run import provenance_of
from privaudit.audit.training.executor import Executor
from privaudit.audit.training.recipe import Recipe
from privaudit.pipelines.job import Job
from privaudit.pipelines.recording import record
from privaudit.pipelines.registry import tracking, versions
from privaudit.pipelines.store import Store
from privaudit.pipelines.unlearning.candidates import Made
from privaudit.pipelines.unlearning.deletion import Deletion
from privaudit.pipelines.unlearning.holdings import Holdings


@dataclass(frozen=True)
class Verifier:
    holdings: Holdings
    job: Job
    policy: Policy
    store: Store
    executor: Executor
    progress: Progress
    started: float = field(default_factory=time.perf_counter)

    def setting(self, deletion: Deletion, found: Recipe | None = None) -> tuple[Context, Trial]:
        """`found` is a recipe that was shown to reproduce the model."""
        holdings, rest, settings = self.holdings, deletion.rest, self.job.audit
        recipe, forget = holdings.opened.recipe(self.job, holdings.task), deletion.gone.members
        context = Context(
            holdings.sets.target,
            forget,
            holdings.parts.held_out,
            recipe=recipe or found,
            settings=settings,
            policy=self.policy,
            cache=self.store,
            executor=self.executor,
            progress=self.progress,
        )
        logged = recipe is not None and self.job.model is None
        trial = Trial(
            holdings.task,
            forget,
            rest.training,
            context.non_members,
            deletion.label,
            settings.seed,
            recipe_is_logged=logged or (recipe is None and found is not None),
            may_train_on_forgotten=not deletion.of_erased,
        )
        return context, trial

    def results(
        self, deletion: Deletion, made: Sequence[Made], found: Recipe | None = None
    ) -> list[tuple[Result, Verified]]:
        context, trial = self.setting(deletion, found)
        candidates = [
            Candidate(
                one.model, *((one.removal.method, one.removal.parameters) if one.removal else ())
            )
            for one in made
        ]
        verified = verify(context, trial, candidates, self.job.unlearn.u_lira)
        return [
            (self.result(context, deletion, one, outcome), outcome)
            for one, outcome in zip(made, verified, strict=True)
        ]

    def result(
        self, context: Context, deletion: Deletion, made: Made, verified: Verified
    ) -> Result:
        holdings, findings, removal = self.holdings, verified.findings, made.removal
        timed = {} if removal is None or removal.seconds is None else {"seconds": removal.seconds}
        attempt = Attempt(
            model=made.info,
            method=removal.method if removal else None,
            exact=removal is not None and removal.exact,
            deletion=deletion.in_words(holdings),
            records=deletion.records,
            verdict=verdict_of(findings),
            figures=verified.figures | timed,
        )
        provenance = provenance_of(context)
        provenance.data_digest = self.store.key.digest(provenance.data_digest or "")
        provenance.settings = context.settings.model_dump(
            include={"references", "seed"}, exclude_none=True
        )
        provenance.facts |= {"MLflow": mlflow.__version__, **made.facts}
        provenance.facts |= {
            name: round(attempt.figures[name], 1)
            for name in ("seconds", "retraining_seconds")
            if name in attempt.figures
        }
        if removal is not None and removal.fraction is not None:
            provenance.facts["The draw"] = f"seed {removal.seed}; the lineage lists whom it chose"
        warnings = [
            *deletion.notes,
            *holdings.notes,
            *(w for one in findings for w in one.warnings),
        ]
        if len(deletion.absent):
            warnings.append(
                f"The data file no longer has {len(deletion.absent):,} of the records that were to "
                "go, so no attack could be run on those."
            )
        return Result(
            kind="unlearning",
            verdict=attempt.verdict,
            created=datetime.now(UTC).replace(microsecond=0),
            model=made.info,
            findings=findings,
            warnings=warnings,
            cost=Cost(
                seconds=round(time.perf_counter() - self.started, 1),
                references_trained=context.references["trained"],
                references_reused=context.references["reused"],
            ),
            policy=self.policy,
            unlearning=Unlearning(original=holdings.opened.info, attempts=[attempt]),
            provenance=provenance,
        )

    def compared(self, results: Sequence[Result]) -> Result:
        attempts = [one.unlearning.attempts[0] for one in results if one.unlearning]
        findings = [
            Finding(
                check="unlearning",
                title=f"{name_of(attempt, attempts)}: version {attempt.model.version}",
                status=result.verdict,
                reason=result.worst_first[0].reason,
            )
            for attempt, result in zip(attempts, results, strict=True)
        ]
        metric, last = "r2" if self.holdings.task.is_regression else "accuracy", results[-1]
        shared = [w for w in last.warnings if all(w in result.warnings for result in results)]
        facts = {
            k: v
            for k, v in last.provenance.facts.items()
            if all(r.provenance.facts.get(k) == v for r in results)
        }
        costs = {
            attempt.deletion: result.cost for attempt, result in zip(attempts, results, strict=True)
        }
        return Result(
            kind="unlearning",
            verdict=verdict_of(findings),
            created=last.created,
            model=ModelInfo(name=last.model.name),
            findings=findings,
            warnings=shared,
            cost=Cost(
                seconds=round(time.perf_counter() - self.started, 1),
                references_trained=sum(cost.references_trained for cost in costs.values()),
                references_reused=sum(cost.references_reused for cost in costs.values()),
            ),
            policy=self.policy,
            exhibits=comparison(attempts, metric, self.policy.unlearning.auc),
            unlearning=Unlearning(original=self.holdings.opened.info, attempts=attempts),
            provenance=last.provenance.model_copy(update={"facts": facts}),
        )


def record_on(made: Made, result: Result, out: Path | None) -> Path:
    """In the run that made the version, or else in a new one. Tags come last."""
    version = made.version
    with tracking.run(f"verify {version}", "verify", made.run_id) as run_id:
        report = record(result, run_id, out)
        if version.number is not None:
            mlflow.set_tag(versions.VERIFIED_TAG, version.key)
            version.set_tag(versions.UNLEARNING_RUN_TAG, run_id)
            version.set_tag(versions.UNLEARNING_TAG, result.verdict)
    return report
