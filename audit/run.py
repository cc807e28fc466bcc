"""An audit of a model in memory, from records to result."""

import hashlib
import logging
import platform
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata

import numpy as np

from privaudit.audit import __version__
from privaudit.audit.data.overlap import without_repeats, without_shared
from privaudit.audit.inference.check import CHECKS, checks_for, coverage, finding_of
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.judgement import doubted, first_of
from privaudit.audit.schema.doubts import Doubt, too_few_examined
from privaudit.audit.schema.errors import (
    InputError,
    NotApplicable,
    ServiceError,
    described,
    is_disk_full,
)
from privaudit.audit.schema.policy import CheckName
from privaudit.audit.schema.result import (
    Cost,
    Finding,
    ModelInfo,
    Provenance,
    Result,
    Setting,
    verdict_of,
)
from privaudit.audit.tasks.performance import evaluate

log = logging.getLogger("privaudit")
PERFORMANCE_RECORDS = 20_000
OVERSAMPLING = "If training oversampled, give a --recipe that does so too."


def run_audit(context: Context, model: ModelInfo, notes: list[str]) -> Result:
    """`notes` are warnings from the way here: whatever had to be assumed or left out."""
    started, target = time.perf_counter(), context.target
    checks = checks_for(context)
    context, overlaps = _separated(context)
    with context.workers() as executor:
        context = replace(context, executor=executor)
        findings = [_run_check(name, context, optional) for name, optional in checks.items()]

    warnings = [*notes, *overlaps]
    if target.repeats > 1:
        warnings.append(
            "The model is not deterministic: the same record got different answers, as when a "
            f"network is exported in training mode. Each answer is a mean of {target.repeats} "
            "queries."
        )
    warnings += [warning for finding in findings for warning in finding.warnings]

    held_out = context.non_members.sample(PERFORMANCE_RECORDS)
    performance, exhibits = (
        evaluate(target.task, held_out.labels, target(held_out.inputs), "the non-members")
        if len(held_out) and target.output != "unread"
        else ({}, [])
    )
    return Result(
        verdict=verdict_of(findings),
        created=datetime.now(UTC).replace(microsecond=0),
        model=model,
        findings=findings,
        warnings=list(dict.fromkeys(warnings)),
        cost=Cost(
            seconds=round(time.perf_counter() - started, 1),
            references_trained=context.references["trained"],
            references_reused=context.references["reused"],
        ),
        policy=context.policy,
        coverage=coverage(findings),
        performance=performance,
        exhibits=exhibits,
        provenance=provenance_of(context),
    )


def _separated(context: Context) -> tuple[Context, list[str]]:
    """The context without repeated and shared records, and with the share of members left."""
    # A language model has no references that would have to repeat its texts too.
    advice = "" if context.target.task.is_language else OVERSAMPLING
    distinct, others, repeats = without_repeats(context.members, context.non_members, advice)
    members, others, shared = without_shared(distinct, others)
    covered = context.covered * (len(members) / len(distinct) if len(distinct) else 1)
    return replace(
        context,
        members=members,
        non_members=others,
        text_inputs=replace(
            context.text_inputs, trained_on=context.text_inputs.trained_on or context.members
        ),
        covered=covered,
        doubts=(*context.doubts, *too_few_examined(covered)),
    ), [*repeats, *shared]


def _run_check(name: CheckName, context: Context, optional: bool) -> Finding:
    if (check := CHECKS.get(name)) is None:
        return Finding(
            check=name,
            title=name.capitalize(),
            status="not_tested",
            reason=f"An audit has no {name} check.",
            next_step="Run `privaudit verify`, which compares a version with its original.",
            causes=["attacks"],
        )
    try:
        if (reason := check.lacks(context)) is not None:
            raise NotApplicable(reason)
        return _unless_in_doubt(check.run(name, context), context.doubts)
    except NotApplicable as reason:
        return finding_of(
            name,
            status="not_tested",
            reason=str(reason),
            next_step=f"Give it that, or leave {name} out of --checks and the policy.",
            causes=["attacks"],
            optional=optional or None,
        )
    except Exception as error:
        if isinstance(error, InputError | ServiceError) or is_disk_full(error):
            raise
        # A library's message may hold a cell's value, so none of it goes into the result.
        where = "".join(traceback.format_tb(error.__traceback__))
        log.error("The %s check broke:\n%s%s", name, where, described(error))
        return finding_of(
            name,
            status="error",
            reason=f"The check broke with a {type(error).__name__}, so it measured nothing.",
            next_step="Mend the cause, which the command printed, and audit again.",
            causes=["attacks"],
        )


def _unless_in_doubt(finding: Finding, doubts: Sequence[Doubt]) -> Finding:
    """With the wrong records, finding nothing means nothing."""
    if finding.status not in ("pass", "inconclusive") or not (doubt := first_of(doubted(doubts))):
        return finding
    causes = [*dict.fromkeys([*(finding.causes or ()), *(doubt.causes or ())])]
    changes = {"status": doubt.status, "reason": doubt.reason, "next_step": doubt.next_step}
    kept = finding.status == "inconclusive"
    return finding.model_copy(update={"causes": causes, **({} if kept else changes)})


def provenance_of(context: Context) -> Provenance:
    sides = (np.sort(side.contents).tobytes() for side in (context.members, context.non_members))
    facts: dict[str, Setting] = {"privaudit": __version__, "Python": platform.python_version()}
    facts["scikit-learn"] = metadata.version("scikit-learn")
    if context.target.native.network is not None:
        facts["torch"] = metadata.version("torch")
    if context.target.task.is_language:
        facts |= {name: metadata.version(name) for name in ("torch", "transformers")}
    return Provenance(
        data_digest=hashlib.sha256(b"|".join(sides)).hexdigest(),
        members=len(set(context.members.people)),
        non_members=len(set(context.non_members.people)),
        by_subject=context.members.subjects is not None,
        settings=dict(context.settings.that_shape_the_result()),
        facts=facts,
    )
