"""Whether the rest of the references would change anything."""

import numpy as np

from privaudit.audit.checks.membership.plan import QUICK_REFERENCES
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.figures import curve_figures
from privaudit.audit.inference.judgement import NEEDED_FOR_PASS
from privaudit.audit.inference.likelihood_ratio import columns_of, online
from privaudit.audit.inference.scoring import Truth
from privaudit.audit.schema.result import Estimate

SURE = 1e-4  # so small that this look takes next to nothing from the others' chance of error
ONE_ERROR = 0.32  # an interval at this level reaches one standard error to each side
MOST_RISE = 0.25  # of that error


def is_settled(evidence: Evidence, truth: Truth, limits: dict[str, float]) -> bool:
    """Whether a score that needs no fitting fails the model, and has all but stopped rising.

    What a figure lacks falls as one over the number of references. So its rise from half of them
    to all foretells the rest, which must be slight beside its standard error.
    """

    def figures(chosen: range, alpha: float) -> dict[str, Estimate]:
        scores = online(columns_of(evidence.with_references(list(chosen))), temperature=2.0)
        return curve_figures(truth.scored(scores, cross_fitted=True), alpha, limits)

    count = evidence.reference_count
    if all(found.status != "fail" for found in figures(range(count), SURE).values()):
        return False
    whole, *halves = (
        figures(chosen, ONE_ERROR)
        for chosen in (range(count), range(count // 2), range(count // 2, count))
    )
    for name in whole.keys() & NEEDED_FOR_PASS:
        found = whole[name]
        rise = found.value - np.mean([half.get(name, found).value for half in halves])
        error = ((found.high or 0) - (found.low or 0)) / 2
        if rise * (1 - count / QUICK_REFERENCES) > MOST_RISE * error:
            return False
    return True
