"""Do the intervals cover the truth, and are the verdicts right as often as they should be?

    python -m benchmarks.calibration

Each trial is the whole membership check on simulated models: references, blind twin, matching,
Optuna, the headline attack, the second look, the evidence from the recipe, and the verdict. It
takes about 20 minutes of one core. `--attacks default` adds the other attacks, and doubles that.
"""

import argparse
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import joblib
import numpy as np

from benchmarks.simulation import Leak, simulate, truth
from privaudit.audit.attacks.stand_ins import MOST_HELPERS, unfitted_scores
from privaudit.audit.checks.membership.check import check_membership
from privaudit.audit.compute.executor import limit_threads
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.schema.result import Finding
from privaudit.audit.stats.panel import Panel
from privaudit.audit.tasks.task import closeness

AUC, TPR = METRICS = ("auc", "tpr_at_fpr_0.01")
# Trials for each leak. The cheaper a trial, the more of them.
SIZES = {"500+0": 100, "2000+0": 60, "500+150": 20, "2000+2000": 15, "8000+2000": 5}
FEWEST_REFERENCES = 4


class Case(NamedTuple):
    metric: str
    value: float
    exposed: float  # the share of records that leak
    is_over: bool
    growth: float = 1.0

    def leak(self) -> Leak:
        """A leak that is over the limit even for the weakest attacker, or under it for all."""
        if not self.exposed:
            return Leak(0.0)
        references = FEWEST_REFERENCES if self.is_over else MOST_HELPERS
        found = Leak.reaching(self.metric, self.value, self.exposed, references)
        return replace(found, growth=self.growth)


CASES = {
    "none": Case(TPR, 0.01, 0, False),
    "rate-under": Case(TPR, 0.027, 0.1, False),
    "rate-under-shrinking": Case(TPR, 0.027, 0.1, False, 0.7),
    "auc-under": Case(AUC, 0.59, 1, False),
    "rate-over": Case(TPR, 0.033, 0.1, True),
    "rate-over-growing": Case(TPR, 0.033, 0.1, True, 1.4),
    "auc-over": Case(AUC, 0.61, 1, True),
    "rate-double": Case(TPR, 0.06, 0.1, True),
}


def trial(leak: Leak, members: int, non_members: int, seed: int, attacks: list[str]) -> Finding:
    with limit_threads(1):
        finding = check_membership(
            simulate(leak, members, non_members, seed, attacks=attacks)
        ).finding
    return finding.model_copy(update={"attacks": [], "exhibits": []})


def is_covered(finding: Finding, leak: Leak, metric: str) -> bool:
    """Whether the interval reaches the truth for an attacker with as many references as it had."""
    facts, found = finding.facts, finding.metrics[metric]
    counts = [int(facts["references"])] if "members_scored" in facts else []
    if "models_of_halves" in facts:
        counts.append(min(int(facts["models_of_halves"]) - 2, MOST_HELPERS))
    return any(found.low <= truth(leak, count)[metric] <= found.high for count in counts)


def row(name: str, leak: Leak, size: str, findings: list[Finding]) -> str:
    cells = [name, size, str(len(findings))]
    for metric in METRICS:
        some = [one for one in findings if metric in one.metrics]
        true = " to ".join(
            f"{truth(leak, n)[metric]:.3f}" for n in (FEWEST_REFERENCES, MOST_HELPERS)
        )
        mean = np.mean([one.metrics[metric].value for one in some])
        cells += [
            true,
            f"{mean:.3f}",
            f"{np.mean([is_covered(f, leak, metric) for f in some]):.0%}",
        ]
    verdicts = Counter(finding.status for finding in findings)
    cells += [str(verdicts[status]) for status in ("pass", "inconclusive", "fail")]
    return "| " + " | ".join(cells) + " |"


def ridge_panel(people: int, width: int, count: int, seed: int) -> Panel:
    """Ridge regressions on halves. Unlike in the simulation, each record moves all the answers."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(people, width)) * rng.lognormal(0, 0.4, (people, 1))
    labels = inputs.mean(axis=1) + rng.normal(size=people)
    firsts = [rng.permutation(people) % 2 == 0 for _ in range(count // 2)]
    inside = np.column_stack([half for first in firsts for half in (first, ~first)])
    weights = [
        np.linalg.solve(inputs[rows].T @ inputs[rows] + np.eye(width), labels[rows] @ inputs[rows])
        for rows in inside.T
    ]
    confidence = closeness(inputs @ np.transpose(weights) - labels[:, None])[:, :, None]
    evidence = Evidence({}, {"confidence": confidence}, inside, labels, labels)
    scores, *_ = unfitted_scores(evidence).values()
    return Panel(scores, inside, np.arange(people))


def halves_row(people: int, width: int, count: int, trials: int) -> str:
    """The coverage of the halves' own 95% intervals, before any allowance for their size."""
    panels = (ridge_panel(people, width, count, seed) for seed in range(trials))
    found = np.array([(one.auc(0.05), one.tpr(0.01, 0.05)) for one in panels])
    true = found[:, :, 0].mean(axis=0)
    covered = ((found[:, :, 1] <= true) & (true <= found[:, :, 2])).mean(axis=0)
    cells = " | ".join(f"{one:.3f} | {share:.1%}" for one, share in zip(true, covered, strict=True))
    return f"| {people} | {width} | {count} | {trials} | {cells} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the usual number of trials")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--sizes", nargs="*", default=list(SIZES), metavar="MEMBERS+NON_MEMBERS")
    parser.add_argument("--leaks", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--attacks", nargs="+", default=["learned"])
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    print(
        "| People | Features | Models | Trials | AUC | Covered | TPR | Covered |\n"
        + "|---" * 8
        + "|"
    )
    for shape in ((300, 3, 8), (300, 15, 24), (2000, 3, 24), (2000, 60, 8)):
        print(halves_row(*shape, round(1000 * options.share)), flush=True)
    print(
        "\n| Leak | Records | Trials | True AUC | Mean | Covered | True TPR | Mean | Covered | "
        "Pass | Inconclusive | Fail |\n" + "|---" * 12 + "|"
    )
    leaks = {name: CASES[name].leak() for name in options.leaks}
    seed, totals = options.first_seed, {True: Counter(), False: Counter()}
    for size in options.sizes:
        for name, leak in leaks.items():
            seeds = range(seed, seed := seed + max(round(SIZES.get(size, 20) * options.share), 1))
            jobs = (
                joblib.delayed(trial)(leak, *map(int, size.split("+")), one, options.attacks)
                for one in seeds
            )
            findings = joblib.Parallel(n_jobs=options.workers)(jobs)
            totals[CASES[name].is_over].update(finding.status for finding in findings)
            print(row(name, leak, size, findings), flush=True)
    print(f"\nWrong passes: {totals[True]['pass']} of {totals[True].total()} over a limit.")
    print(f"Wrong fails: {totals[False]['fail']} of {totals[False].total()} within the limits.")


if __name__ == "__main__":
    main()
