"""Every check that can run, and the classes of attack that regulators ask about."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from privaudit.audit.checks.membership.check import check_membership
from privaudit.audit.context import Context
from privaudit.audit.errors import InputError
from privaudit.audit.policy import CHECK_NAMES, OF_VERIFY, CheckName
from privaudit.audit.result import Coverage, Finding


@dataclass(frozen=True)
class Check:
    title: str
    run: Callable[[Context], Finding]
    lacks: Callable[[Context], str | None]  # why it does not apply, if so


def _extraction(context: Context) -> Finding:
    from privaudit.audit.checks.extraction.check import check_extraction  # it loads torch

    return check_extraction(context)


CHECKS: dict[CheckName, Check] = {
    "membership": Check(
        "Membership inference",
        check_membership,
        lambda context: (
            "It needs --members and --non-members."
            if context.target.task.is_language and not (context.members and context.non_members)
            else None
        ),
    ),
    "extraction": Check(
        "Extraction of training text",
        _extraction,
        lambda context: None if context.target.task.is_language else "It needs a language model.",
    ),
}

# Name, meaning, identifiers in NIST AI 100-2e2025, MITRE ATLAS and OWASP, and our checks.
EDPB_CLASSES: tuple[tuple[str, str, str, tuple[CheckName, ...]], ...] = (
    (
        "Membership inference",
        "Learning that a person was in the training set",
        "NISTAML.033, AML.T0024.000, ML04:2023",
        ("membership", "link"),
    ),
    ("Attribute inference", "Learning a person's hidden attribute", "", ("attribute",)),
    (
        "Exfiltration",
        "Taking stored records, or the model itself",
        "NISTAML.031, AML.T0024.002, ML05:2023",
        ("stored_records", "stealing"),
    ),
    (
        "Regurgitation",
        "Making the model repeat its training data",
        "NISTAML.038, AML.T0057, LLM02:2025",
        ("extraction",),
    ),
    (
        "Inversion and reconstruction",
        "Rebuilding records from the model",
        "NISTAML.032, AML.T0024.001, ML03:2023",
        ("inversion", "update"),
    ),
)


def checks_for(context: Context) -> list[CheckName]:
    """Those asked for, or else the policy's. A language model is also tested for extraction."""
    if context.settings.checks:
        applies = [name for name, check in CHECKS.items() if check.lacks(context) is None]
        return select_checks(context.settings.checks, applies)
    names = {check for check in context.policy.checks if check not in OF_VERIFY} or {"membership"}
    if not context.target.task.is_language:
        return select_checks(list(names - {"extraction"}) or ["membership"])
    return select_checks([*(names if context.members else names - {"membership"}), "extraction"])


def select_checks(names: Sequence[str], every: Collection[str] = CHECKS) -> list[CheckName]:
    asked = [name.strip().lower() for name in names]
    if unknown := [name for name in asked if name not in (*CHECK_NAMES, "all")]:
        raise InputError(
            f"There is no check {unknown[0]!r}. Choose from: {', '.join(CHECKS)}, all."
        )
    return [name for name in CHECK_NAMES if name in asked or ("all" in asked and name in every)]


def coverage(findings: Sequence[Finding]) -> list[Coverage]:
    """A check counts only if it measured something."""
    measured = {finding.check for finding in findings if finding.metrics}
    return [
        Coverage(
            attack_class=name,
            meaning=meaning,
            identifiers=identifiers,
            tested_by=[check for check in checks if check in measured],
        )
        for name, meaning, identifiers, checks in EDPB_CLASSES
    ]
