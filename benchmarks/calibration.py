"""Do the intervals cover the truth, and are the verdicts right as often as they should be?

    python -m benchmarks.calibration --trials 1000

Each trial is the whole membership check with its defaults, on simulated models: references, blind
twin, matching, Optuna, the attacks, the second look and the verdict. `--attacks learned` leaves out
all but the headline, whose figures stay the same, and takes half the time.
"""

import argparse
from collections import Counter

import joblib

from benchmarks.simulation import Leak, simulate, truth
from privaudit.audit.checks.membership.check import check_membership
from privaudit.audit.compute.executor import limit_threads
from privaudit.audit.schema.result import Finding

SIZES = ("1000+1000", "2000+2000", "8000+2000")
TWICE_THE_LIMIT = 0.06
LEAKS = {"none": 0.0, "tenth": 0.1, "all": 1.0}  # the share of records that are exposed
METRICS = ("auc", "tpr_at_fpr_0.01")


def trial(leak: Leak, members: int, non_members: int, seed: int, attacks: list[str]) -> Finding:
    with limit_threads(1):
        finding = check_membership(
            simulate(leak, members, non_members, seed, attacks=attacks)
        ).finding
    return finding.model_copy(update={"attacks": [], "exhibits": []})


def row(name: str, leak: Leak, size: str, findings: list[Finding]) -> str:
    cells = [name, size]
    for metric in METRICS:
        pairs = [
            (finding.metrics[metric], truth(leak, int(finding.facts["references"]))[metric])
            for finding in findings
        ]
        covered = sum(found.low <= true <= found.high for found, true in pairs) / len(pairs)
        mean = sum(found.value for found, _ in pairs) / len(pairs)
        cells += [f"{truth(leak, 4)[metric]:.3f}", f"{mean:.3f}", f"{covered:.1%}"]
    verdicts = Counter(finding.status for finding in findings)
    cells += [
        f"{verdicts[status] / len(findings):.1%}" for status in ("pass", "inconclusive", "fail")
    ]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="MEMBERS+NON_MEMBERS")
    parser.add_argument("--leaks", nargs="+", choices=LEAKS, default=list(LEAKS))
    parser.add_argument("--attacks", nargs="+", default=["default"])
    options = parser.parse_args()
    leaks = {
        name: Leak.with_tpr(TWICE_THE_LIMIT, LEAKS[name]) if LEAKS[name] else Leak(0.0)
        for name in options.leaks
    }
    seeds = range(options.first_seed, options.first_seed + options.trials)
    print(
        "| Leak | Records | True AUC | Mean | Covered | True TPR | Mean | Covered | Pass | "
        "Inconclusive | Fail |"
    )
    print("|---" * 11 + "|")
    for size in options.sizes:
        for name, leak in leaks.items():
            jobs = (
                joblib.delayed(trial)(leak, *map(int, size.split("+")), seed, options.attacks)
                for seed in seeds
            )
            print(row(name, leak, size, joblib.Parallel(n_jobs=-1)(jobs)), flush=True)


if __name__ == "__main__":
    main()
