"""`promote`: the release gate."""

import getpass
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from privaudit.audit import gate
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.result import RELEASES, ModelInfo, Result, Status, Verdict
from privaudit.audit.schema.settings import Release
from privaudit.audit.schema.tables import CHECKS, FILES_CHECK
from privaudit.audit.schema.wording import model_name
from privaudit.pipelines.registry import versions
from privaudit.pipelines.registry.audits import Audits, RecordedAudit, identify
from privaudit.pipelines.registry.erased import erasure_bar
from privaudit.pipelines.registry.tags import AUDITED_TAG, VERIFIED_TAG
from privaudit.pipelines.registry.versions import VersionRef
from privaudit.pipelines.state.workspace import Workspace

RISK_TAG = "privaudit.accepted_risk"
LONGEST_REASON, LONGEST_TAG = 2000, 5000
NEW_EVIDENCE = (
    "Another seed does not settle that. More records do, or a first --recipe, twice the "
    "--references, or removing the cause."
)
AS_AUDITED = (
    "The files decide, since they did in the latest audit. If only the answers are handed out, "
    "give --release answers."
)


@dataclass(frozen=True)
class Promotion:
    version: VersionRef
    moved: bool
    objections: list[str]
    notes: list[str]
    decided_by: Release
    verdicts: dict[Release, Verdict | None]  # None where no audit counts for it


@dataclass(frozen=True)
class Objection:
    """What an audit or a verification of the same weights still says against them."""

    run_id: str
    status: Status
    reason: str
    only_to_files: bool = False


def promote(
    model: str,
    alias: str,
    policy: Policy,
    workspace: Workspace,
    accept_risk: str | None = None,
    release: Release | None = None,
) -> Promotion:
    if accept_risk is not None:
        checked_reason(accept_risk, "--accept-risk")
    if not re.fullmatch(r"(?!(latest|v\d+)$)[\w-]{1,255}", alias, re.IGNORECASE):  # MLflow's rule
        raise InputError(
            f"{alias!r} cannot be an alias. Use letters, digits, - and _; 'latest' and 'v1' are "
            "reserved."
        )
    version = versions.registered(workspace.client, model)
    files, audits = identify(version, workspace.store), Audits(workspace)
    notes = [*filter(None, [policy.omission()]), *policy.overruling(release)]
    policy, latest = policy.releasing(release), audits.latest(version, AUDITED_TAG)
    audit = _readable(latest)
    # A forgotten option must not let through what has just failed.
    is_unsaid = policy.release is None and policy.decided_by == "answers"
    if is_unsaid and audit is not None and audit.decided_by == "files":
        policy, notes = policy.releasing("files"), [*notes, AS_AUDITED]
    found = Weigher(audits, policy.releasing("files")).objections_to(version, files)
    against = counting_for(policy.decided_by, found)
    objections = [one.reason for one in against]
    objections += _lacks(version, files, audits, policy, {one.run_id for one in against})
    verdicts: dict[Release, Verdict | None] = {}
    for one in RELEASES:
        own = audit.verdict_for(one) if audit and audit.model.digest == files.digest else None
        if own == "pass" and _lacks(version, files, audits, policy.only_for(one), set()):
            own = "inconclusive"
        verdicts[one] = as_weighed(own, one, found)
    outcome = partial(Promotion, version, decided_by=policy.decided_by, verdicts=verdicts)
    barred, doubts = erasure_bar(workspace, version, files)
    if barred is not None:  # no risk can be accepted on another person's behalf
        return outcome(False, [barred, *objections], notes)
    objections += doubts
    if objections and accept_risk is None:
        return outcome(False, objections, [*notes, *_how_to_withdraw(version, against)])
    if objections and accept_risk is not None:
        # Recorded before the alias moves, and under a key of its own, so that none is ever lost.
        tag = f"{RISK_TAG}.{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
        note_decision(version, tag, accept_risk, alias=alias, objections=objections)
        version.set_tag(RISK_TAG, accept_risk)
    workspace.client.set_registered_model_alias(version.name, alias, str(version.number))
    return outcome(True, objections, notes)


def counting_for(release: Release, objections: Sequence[Objection]) -> list[Objection]:
    return [one for one in objections if release == "files" or not one.only_to_files]


def as_weighed(
    latest: Verdict | None, release: Release, objections: Sequence[Objection]
) -> Verdict | None:
    """A verdict of the latest audit, unless a worse one stands. Unexamined files have none."""
    against = counting_for(release, objections)
    if latest is None and release == "files" and not any(one.only_to_files for one in against):
        return None
    if any(one.status == "fail" for one in against):
        return "fail"
    return "inconclusive" if against and latest != "fail" else latest


def checked_reason(reason: str, option: str) -> str:
    if not 0 < len(reason.strip()) <= LONGEST_REASON:
        raise InputError(
            f"{option} needs a reason, of at most {LONGEST_REASON:,} characters. It is recorded on "
            "the version."
        )
    return reason.strip()


def note_decision(version: VersionRef, tag: str, reason: str, **about: Any) -> None:
    """Record a decision in a tag. What does not fit goes on in further ones, numbered from 2."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    head = {"schema": 1, "reason": reason, "by": getpass.getuser(), "at": now, **about}
    records = [head | {"objections": []} if "objections" in about else head]
    for objection in about.get("objections", ()):
        if len(json.dumps([records[-1], objection], ensure_ascii=False)) > LONGEST_TAG:
            records.append(head | {"objections": []})
        records[-1]["objections"].append(objection)
    for number, record in enumerate(records, 1):
        name = tag if number == 1 else f"{tag}.{number}"
        version.set_tag(name, json.dumps(record, ensure_ascii=False))


@dataclass(frozen=True)
class Weigher:
    """Weighs the results of some weights under a policy, once for all versions that have them."""

    audits: Audits
    policy: Policy
    _by_runs: dict[tuple[str, ...], list[gate.Weighed]] = field(default_factory=dict)

    def objections_to(self, version: VersionRef, files: ModelInfo) -> list[Objection]:
        """What the audits and verifications of the same weights object to, the fails first."""
        recorded = self.audits.of(version, files)
        found = [
            Objection(
                str(one.result.run_id),
                one.status,
                _in_words(one, files),
                one.finding.check == FILES_CHECK,
            )
            for one in self._standing(recorded, files.digest)
            if one.status == "fail" or one.result.kind == "audit" or self.policy.verifies
        ]
        for release in dict.fromkeys((RELEASES[0], self.policy.decided_by)):
            unread = {one.run_id: one.verdict_for(release) for one in recorded if not one.result}
            for run, verdict in (unread | self.audits.lost(version, release)).items():
                status: Status = "fail" if verdict == "fail" else "inconclusive"
                is_said = any((one.run_id, one.status) == (run, status) for one in found)
                if verdict not in (None, "pass") and not is_said:
                    had = f"the verdict {verdict}{' for the files' * (release == 'files')}"
                    reason = f"The run {run} had {had}, and its result has been deleted."
                    found.append(Objection(run, status, reason, release == "files"))
        return sorted(found, key=lambda one: one.status != "fail")

    def _standing(self, recorded: list[RecordedAudit], digest: str | None) -> list[gate.Weighed]:
        """The findings that stand against the weights or against these files, the oldest first."""
        runs = tuple(one.run_id for one in recorded)
        if runs not in self._by_runs:
            self._by_runs[runs] = self._weigh(recorded, digest="")  # no files have that digest
        own = [one for one in recorded if one.result and one.result.model.digest == digest]
        of_files = [w for w in self._weigh(own, digest) if CHECKS[w.finding.check].follows_files]
        age = {id(one.result): place for place, one in enumerate(recorded)}
        return sorted(
            [*self._by_runs[runs], *of_files],
            key=lambda one: (age[id(one.result)], one.result.findings.index(one.finding)),
        )

    def _weigh(self, recorded: Sequence[RecordedAudit], digest: str | None) -> list[gate.Weighed]:
        results = [one.result for one in recorded if one.result is not None]
        trusted = [one.result for one in recorded if one.result is not None and one.can_pass]
        return gate.standing(results, trusted, self.policy, digest)


def _in_words(weighed: gate.Weighed, files: ModelInfo) -> str:
    result, finding = weighed.result, weighed.finding
    what = "audit" if result.kind == "audit" else "verification"
    is_own = (result.model.name, result.model.version) == (files.name, files.version)
    whose = (
        f"Its {what}" if is_own else f"The {what} of the same weights as {model_name(result.model)}"
    )
    which = f"{whose} of {result.created:%Y-%m-%d} (run {result.run_id})"
    if weighed.status == finding.status:
        where = " for the files" if finding.check == FILES_CHECK else ""
        if weighed.status == "fail":
            return f"{which} failed{where}, and that stands. {finding.reason}"
        return f"{which} was inconclusive{where}. {finding.reason} {finding.next_step}"
    outcome = "fails" if weighed.status == "fail" else "is inconclusive"
    return f"{which} {outcome} under this policy's limits for {finding.check}. {finding.reason}"


def _how_to_withdraw(version: VersionRef, against: list[Objection]) -> list[str]:
    if not against:
        return []
    uri = versions.quoted(version.name, str(version.number))
    return [
        *([NEW_EVIDENCE] if against[0].status == "inconclusive" else []),
        "If an audit itself was wrong, as with the wrong files, withdraw it: privaudit withdraw "
        f"{uri} --audit {against[0].run_id} --reason REASON",
    ]


def _lacks(
    version: VersionRef, files: ModelInfo, audits: Audits, policy: Policy, named: set[str]
) -> list[str]:
    """Why the version's own latest results are no pass. The runs `named` have been objected to."""
    problems = []
    if policy.verifies:
        verified = _readable(audits.latest(version, VERIFIED_TAG))
        if verified is None or verified.verdict != "pass" or verified.model.digest != files.digest:
            problems.append("The policy asks for a verification that passed, and it has none.")
        else:
            problems += _looser(verified, policy, "verification")
    latest, release = audits.latest(version, AUDITED_TAG), policy.decided_by
    command = f"privaudit audit {version.uri}{' --release files' * (release == 'files')}"
    if latest is None or (audit := _readable(latest)) is None:
        deleted = "It has no audit" if latest is None else "Its latest audit has been deleted"
        return [*problems, f"{deleted}. Run: {command}"]
    # A verdict that it lacks is among the checks that it left out.
    verdict = audit.verdict_for(release) or audit.answers_verdict
    if verdict not in (None, "pass") and latest.run_id not in named:
        whose = "verdict for the files" if release == "files" and audit.files_verdict else "verdict"
        problems.append(
            f"Its latest audit's {whose} is {verdict}. {audit.findings_for(release)[0].reason}"
        )
    if verdict == "pass" and not latest.can_pass:
        problems.append(
            f"Its latest audit is from release {audit.provenance.facts.get('privaudit')}, which "
            "examined less of a model. Audit it again."
        )
    if files.digest != audit.model.digest:
        problems.append("Its files have changed since its latest audit. Audit it again.")
    if release == "files" and audit.files_finding is None:
        problems.append(f"Its latest audit did not examine the files. Run: {command}")
    if missing := [one for one in audit.left_out(policy) if one != FILES_CHECK]:
        problems.append(
            f"The policy asks for checks that its latest audit left out: {', '.join(missing)}."
        )
    return problems + _looser(audit, policy, "audit")


def _readable(recorded: RecordedAudit | None) -> Result | None:
    return recorded.result if recorded is not None and recorded.is_active else None


def _looser(result: Result, policy: Policy, what: str) -> list[str]:
    checks = [one.check for one in result.findings if one.counts_for(policy.decided_by)]
    if not (looser := result.policy.looser_than(policy, checks)):
        return []
    return [
        f"Its latest {what} had looser limits than this policy ({'; '.join(looser)}). Run it again "
        "under this policy."
    ]
