"""RMIA: how much likelier the target finds a record's label than the references do.

The paper's score is the share of a population that the record's ratio beats. That is a step
function of the ratio, so ranking by the ratio gives the same curve without the ties.
"""

from privaudit.audit.inference.attack import VIEWS, Attack
from privaudit.audit.inference.likelihood_ratio import columns_of, offline, online
from privaudit.audit.stats.tuning import Range, Space

PAPER = "Zarifzadeh et al. 2024"
SPACE: Space = {"temperature": Range(2.0, 0.5, 8.0, log=True), **VIEWS}

RMIA_ONLINE = Attack(
    "rmia_online", "RMIA, online", PAPER, "scores", columns_of, None, online, SPACE, references=2
)
RMIA_OFFLINE = Attack(
    "rmia_offline",
    "RMIA, offline",
    PAPER,
    "scores",
    columns_of,
    score=offline,
    space={**SPACE, "a": Range(0.5, 0.0, 1.0)},
    references=2,
)
