"""`promote`: the release gate."""

import getpass
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime

import mlflow

from privaudit.audit.errors import InputError
from privaudit.audit.policy import OF_VERIFY, Policy
from privaudit.audit.result import Result
from privaudit.pipelines.erasure.register import standing
from privaudit.pipelines.registry import versions
from privaudit.pipelines.store import Store

RISK_TAG = "privaudit.accepted_risk"


@dataclass(frozen=True)
class Promotion:
    version: versions.Version
    moved: bool
    objections: list[str]


def promote(model: str, alias: str, policy: Policy, accept_risk: str | None = None) -> Promotion:
    if accept_risk is not None and not 0 < len(accept_risk.strip()) <= 2000:
        raise InputError(
            "--accept-risk needs a reason, of at most 2,000 characters. It is recorded on the "
            "version."
        )
    if not re.fullmatch(r"(?!(latest|v\d+)$)[\w-]{1,255}", alias, re.IGNORECASE):  # MLflow's rule
        raise InputError(
            f"{alias!r} cannot be an alias. Use letters, digits, - and _; 'latest' and 'v1' are "
            "reserved."
        )
    version = versions.resolve(model)
    if version.number is None:
        raise InputError(
            f"Only a registered version has aliases. Give models:/NAME/VERSION, not {version}."
        )
    objections = _objections(version, policy)
    barred, doubts = standing(version, Store())
    if barred is not None:  # no risk can be accepted on another person's behalf
        return Promotion(version, False, [barred, *objections])
    objections += doubts
    if objections and accept_risk is None:
        return Promotion(version, False, objections)
    if objections and accept_risk is not None:
        # Recorded before the alias moves, and under a key of its own, so that none is ever lost.
        now = datetime.now(UTC)
        record = {
            "schema": 1,
            "alias": alias,
            "reason": accept_risk,
            "by": getpass.getuser(),
            "at": now.isoformat(timespec="seconds"),
            "objections": objections,
        }
        version.set_tag(f"{RISK_TAG}.{now:%Y%m%dT%H%M%S%f}", json.dumps(record, ensure_ascii=False))
        version.set_tag(RISK_TAG, accept_risk)
    mlflow.MlflowClient().set_registered_model_alias(version.name, alias, version.number)
    return Promotion(version, True, objections)


def _objections(version: versions.Version, policy: Policy) -> list[str]:
    audit = versions.latest_result(version)
    verification = versions.latest_result(version, versions.VERIFIED_TAG)
    objections = []
    if verification is not None and verification.verdict == "fail":
        objections.append(f"Its latest verification failed. {verification.worst_first[0].reason}")
    elif any(check in OF_VERIFY for check in policy.checks):
        if verification is None or verification.verdict != "pass":
            objections.append("The policy asks for a verification that passed, and it has none.")
        else:
            objections += _looser(verification, policy, "verification")
    if audit is None:
        return [*objections, f"It has no audit. Run: privaudit audit {version.uri}"]
    if audit.verdict != "pass":
        objections.append(
            f"Its latest audit's verdict is {audit.verdict}. {audit.worst_first[0].reason}"
        )
    with Store().scratch() as folder:
        if versions.digest(versions.download(version, folder)) != audit.model.digest:
            objections.append("Its files have changed since its latest audit. Audit it again.")
    if missing := audit.left_out(policy):
        objections.append(
            f"The policy asks for checks that its latest audit left out: {', '.join(missing)}."
        )
    return objections + _looser(audit, policy, "audit")


def _looser(result: Result, policy: Policy, what: str) -> list[str]:
    if not (
        looser := result.policy.looser_than(
            policy, [one.check for one in result.findings if not one.optional]
        )
    ):
        return []
    return [
        f"Its latest {what} had looser limits than this policy ({'; '.join(looser)}). Run it again "
        "under this policy."
    ]
