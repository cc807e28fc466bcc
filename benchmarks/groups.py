"""How often does the limit for groups fail a model that leaks nothing, or hold back its pass?

    python -m benchmarks.groups --trials 300

Each trial is the whole membership check on a simulated model, with 4 references and the headline
attack. The other attacks have no say in the groups. One check serves every row of the table: its
groups are examined anew for each way of dividing the records, beside the two classes.
"""

import argparse
from collections import Counter

import joblib
import numpy as np

from benchmarks.simulation import Leak, simulate
from privaudit.audit.checks.membership.check import MembershipAudit
from privaudit.audit.checks.membership.groups import examine_groups
from privaudit.audit.checks.membership.pool import Pool
from privaudit.audit.compute.executor import limit_threads
from privaudit.audit.inference.context import Context

GROUPS = (2, 5, 20, 100)
SHAPES = {"equal": 0.0, "uneven": 1.5}  # the k-th group's share falls as k to this power
RECORDS = 2000  # on each side


def regroup(context: Context, groups: int, power: float, rng: np.random.Generator) -> None:
    """Put each record into a group drawn by lot. In place, since copies would be hashed again."""
    shares = np.arange(1.0, groups + 1) ** -power
    names = np.array([f"group {number}" for number in range(groups)], dtype=object)
    for side in (context.members, context.non_members):
        side.groups["site"] = rng.choice(names, len(side), p=shares / shares.sum())


def trial(seed: int) -> dict[tuple[int, str], str]:
    context = simulate(Leak(0.0), RECORDS, RECORDS, seed, attacks=["learned"])
    with limit_threads(1):
        rounds = list(MembershipAudit.of(context).rounds())
    limit = context.policy.limit("membership", "group_auc")
    rng, outcomes = np.random.default_rng(seed), {}
    for groups in GROUPS:
        for shape, power in SHAPES.items():
            regroup(context, groups, power, rng)
            pool = Pool.of(context)
            # Every look counts, so that a second one cannot take back a false alarm.
            results = [
                result
                for round_ in rounds
                for result in examine_groups(round_.assessment, pool, limit, round_.standard.alpha)
            ]
            fails = any(result.standing == "exposed" for result in results)
            holds = any(result.is_of_concern for result in results)
            outcomes[groups, shape] = "fail" if fails else "held" if holds else "clear"
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.trials)
    trials = joblib.Parallel(n_jobs=-1)(joblib.delayed(trial)(seed) for seed in seeds)
    print("| Groups | Sizes | Trials | Fails | Holds back a pass |")
    print("|---" * 5 + "|")
    for groups, shape in trials[0]:
        counts = Counter(one[groups, shape] for one in trials)
        rates = (f"{counts[name]} ({counts[name] / len(trials):.1%})" for name in ("fail", "held"))
        print(f"| {groups} | {shape} | {len(trials)} | {' | '.join(rates)} |")


if __name__ == "__main__":
    main()
