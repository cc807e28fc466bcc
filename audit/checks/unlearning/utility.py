"""The utility floor: a model that was wrecked has not forgotten, it has stopped working."""

import numpy as np
import pandas as pd

from privaudit.audit.checks.membership.figures import estimate
from privaudit.audit.checks.unlearning.reading import Reading
from privaudit.audit.checks.unlearning.yardstick import Yardstick
from privaudit.audit.result import Estimate, Finding
from privaudit.audit.stats.intervals import mean_difference
from privaudit.audit.wording import figure, with_interval

TITLE = "Utility"


def utility(yardstick: Yardstick, candidate: Reading) -> Finding:
    trial, limit = yardstick.trial, yardstick.context.policy.utility.accuracy_drop
    ours, theirs = yardstick.skill(candidate), yardstick.usual_skill
    original, whose, warnings = yardstick.skill(yardstick.original), "the retrained models'", []
    if not trial.recipe_is_logged and original.mean() - theirs.mean() > limit:
        theirs, whose = original[None], "the original's"
        warnings.append(
            "The retrained models are clearly worse than the original, so utility was held "
            "against the original."
        )
    drop = estimate(mean_difference(theirs, ours, pd.factorize(trial.test.people)[0]), limit)
    name, what = ("r2", "R²") if trial.task.is_regression else ("accuracy", "accuracy")
    reasons = {
        "pass": ("within", ""),
        "fail": ("beyond", "Do not release this version. Use a gentler method, or an exact one."),
        "inconclusive": ("on either side of", "Give more records with --non-members."),
    }
    side, step = reasons[drop.status]
    return Finding(
        check="utility",
        title=TITLE,
        status=drop.status,
        reason=f"On unseen records its {what} is {figure(name, ours.mean())}, and {whose} is "
        f"{figure(name, theirs.mean())}. The loss is {with_interval(name, drop)}, {side} the limit "
        f"of {figure(name, limit)}.",
        next_step=step,
        metrics={f"{name}_drop": drop, name: Estimate(value=float(np.round(ours.mean(), 6)))},
        warnings=warnings,
    )
