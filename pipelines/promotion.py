"""`promote`: the release gate."""

import getpass
import json
import re
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import mlflow

from privaudit.audit.errors import InputError
from privaudit.audit.policy import Policy
from privaudit.pipelines.registry import versions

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
    result = versions.latest_audit(version)
    if result is None:
        return [f"It has no audit. Run: privaudit audit {version.uri}"]
    objections = []
    if result.verdict != "pass":
        objections.append(
            f"Its latest audit's verdict is {result.verdict}. {result.worst_first[0].reason}"
        )
    with tempfile.TemporaryDirectory() as folder:
        if versions.digest(versions.download(version, Path(folder))) != result.model.digest:
            objections.append("Its files have changed since its latest audit. Audit it again.")
    if missing := sorted(set(policy.checks) - {finding.check for finding in result.findings}):
        objections.append(
            f"The policy asks for checks that its latest audit left out: {', '.join(missing)}."
        )
    if looser := result.policy.looser_than(policy):
        objections.append(
            f"Its latest audit had looser limits than this policy ({'; '.join(looser)}). Audit it "
            "under this policy."
        )
    return objections
