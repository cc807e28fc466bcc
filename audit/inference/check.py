"""Every check that can run, and the classes of attack that regulators ask about."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from privaudit.audit.data import images
from privaudit.audit.inference.context import Context
from privaudit.audit.schema.policy import CHECK_NAMES, CheckName, select_checks
from privaudit.audit.schema.result import Coverage, Estimate, Finding
from privaudit.audit.schema.wording import figure

Need = tuple[Callable[[Context], object], str]  # what must hold, and what to say if it does not


@dataclass(frozen=True)
class Check:
    title: str
    module: str  # under checks/, with a function check_NAME. Several load torch, so each waits
    needs: tuple[Need, ...]

    def lacks(self, context: Context) -> str | None:
        return next((reason for holds, reason in self.needs if not holds(context)), None)

    def run(self, name: CheckName, context: Context) -> Finding:
        module = importlib.import_module(f"{__package__}.{self.module}")
        finding: Finding = getattr(module, f"check_{name}")(context)
        return finding


LANGUAGE: Need = (lambda c: c.target.task.is_language, "It needs a language model.")
GRAPH: Need = (lambda c: c.target.native.graph, "It needs a graph model.")
PLAIN: Need = (
    lambda c: not c.target.task.is_language and not c.target.native.graph,
    "It does not apply to a language model or a graph model.",
)
CLASSIFIER: Need = (lambda c: c.target.task.classes, "It needs a classifier.")
NETWORK: Need = (lambda c: c.target.native.network, "It needs a single PyTorch network.")
IMAGES: Need = (
    lambda c: images.axes(c.members.inputs),
    "It needs a network that takes images itself, without a backbone that is saved apart.",
)
TEXTS: Need = (
    lambda c: not c.target.task.is_language or (c.members and c.non_members),
    "It needs --members and --non-members.",
)
MEMBERS: Need = (lambda c: c.members, "It needs the training records, as --members.")
OUTSIDERS: Need = (
    lambda c: len(c.non_members) >= 200,
    "It needs at least 200 records as --non-members.",
)
SENSITIVE: Need = (lambda c: c.members.groups, "It needs the column to infer, as --sensitive.")
EARLIER: Need = (
    lambda c: c.change,
    "It needs the version from before the update, as --previous.",
)
NEW_RECORDS: Need = (
    lambda c: c.change and c.change.records,
    "It needs the records of the update, as --update-records.",
)

CHECKS: dict[CheckName, Check] = {
    "membership": Check("Membership inference", "membership.check", (TEXTS,)),
    "stored_records": Check("Records stored in the model", "stored.check", (MEMBERS,)),
    "extraction": Check("Extraction of training text", "extraction.check", (LANGUAGE,)),
    "distribution": Check(
        "Class shares of the training set", "distribution", (PLAIN, CLASSIFIER, OUTSIDERS)
    ),
    "attribute": Check("Attribute inference", "attribute.check", (PLAIN, SENSITIVE, OUTSIDERS)),
    "inversion": Check(
        "Model inversion", "inversion.check", (PLAIN, CLASSIFIER, NETWORK, IMAGES, OUTSIDERS)
    ),
    "stealing": Check("Model stealing", "stealing.check", (PLAIN, OUTSIDERS)),
    "update": Check(
        "Leaks from an update",
        "update.check",
        (PLAIN, CLASSIFIER, NETWORK, EARLIER, NEW_RECORDS, OUTSIDERS),
    ),
    "link": Check("Link stealing", "link.check", (GRAPH,)),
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


def checks_for(context: Context) -> dict[CheckName, bool]:
    """Those asked for, or else the policy's; and whether each is optional, as one of "all"."""
    native = context.target.native
    required = context.policy.required(
        language=native.language is not None, graph=native.graph is not None
    )
    if not context.members and native.language is not None:  # it can only be sampled from
        required -= {"membership", "stored_records"}
    asked = select_checks(context.settings.checks or list(required))
    if "all" in asked:
        return {
            name: name not in {*asked, *required}
            for name in CHECK_NAMES
            if name in (*CHECKS, *asked)
        }
    return {name: False for name in CHECK_NAMES if name in asked}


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


def finding_of(name: CheckName, **parts: Any) -> Finding:
    return Finding(check=name, title=CHECKS[name].title, **parts)


def against_limit(metric: str, estimate: Estimate) -> str:
    """How a figure stands to its limit, as the end of a sentence."""
    if estimate.limit is None:
        return "and the policy sets no limit"
    sides = {"fail": "above", "pass": "within"}
    side = sides.get(estimate.status, "which may be on either side of")
    return f"{side} the limit of {figure(metric, estimate.limit)}"
