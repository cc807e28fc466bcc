"""ML-Leaks: three attackers who see the top three probabilities, and not even the label."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from privaudit.audit.attacks.foreign_shadow import foreign_shadow
from privaudit.audit.data.paged import Paged, pages
from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.inference.attack import Attack, Columns, from_target
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.learner import small_network
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.tasks.classification import top_three

MOST_ROWS = 20_000
RANDOM_INPUTS = 1000


def attack_model(
    top: np.ndarray, member: np.ndarray, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Train the paper's attack model, a hidden layer of 64. It gives log-odds of membership."""
    rows = np.random.default_rng(seed).permutation(len(member))[:MOST_ROWS]
    return small_network(top[rows], member[rows], seed, hidden=(64,))


def _one_shadow(evidence: Evidence, seed: int) -> Columns:
    if "top" not in evidence.references:
        raise NotApplicable("It needs a shadow model that gives a score for each class.")
    model = attack_model(evidence.references["top"][:, 0], evidence.inside[:, 0], seed)
    return {"score": model(evidence.target["top"])}


def _other_data(context: Context, records: Records) -> np.ndarray:
    model = attack_model(*foreign_shadow(context.shadow, context.settings), context.settings.seed)
    return model(top_three(context.target(records.inputs)))


def _no_shadow(context: Context, records: Records) -> np.ndarray:
    """The top probability, against what a tenth of random inputs exceed."""

    def sureness(inputs: Inputs) -> np.ndarray:
        log_p = -np.sort(-context.target(inputs), axis=1)
        return np.asarray(log_p[:, 0] - special.logsumexp(log_p[:, 1:], axis=1))

    noise = _random_inputs(records.inputs, np.random.default_rng(context.settings.seed))
    return np.asarray(sureness(records.inputs) - np.quantile(sureness(noise), 0.9))


def _random_inputs(inputs: Inputs, rng: np.random.Generator) -> Inputs:
    if isinstance(inputs, pd.DataFrame):  # each cell is any of the values that its column takes
        values = {name: inputs[name].drop_duplicates() for name in inputs.columns}
        cells = {
            n: v.sample(RANDOM_INPUTS, replace=True, random_state=rng) for n, v in values.items()
        }
        return pd.DataFrame({name: column.reset_index(drop=True) for name, column in cells.items()})
    inputs = next(pages(inputs)) if isinstance(inputs, Paged) else inputs
    axis = 0 if inputs.ndim == 2 else None
    low, high = np.nanmin(inputs, axis=axis), np.nanmax(inputs, axis=axis)
    return rng.uniform(low, high, (RANDOM_INPUTS, *inputs.shape[1:])).astype(inputs.dtype)


def _queried(name: str, title: str, query: Callable[[Context, Records], np.ndarray]) -> Attack:
    return Attack(
        name, title, PAPER, "scores", from_target(name), query=query, signal="top", own_rule=True
    )


PAPER = "Salem et al. 2019"
ML_LEAKS_1 = Attack(
    "ml_leaks_1",
    "ML-Leaks 1: one shadow",
    PAPER,
    "scores",
    _one_shadow,
    signal="top",
    references=1,
    shadows=1,
    own_rule=True,
)
ML_LEAKS_2 = _queried("ml_leaks_2", "ML-Leaks 2: a shadow on other data", _other_data)
ML_LEAKS_3 = _queried("ml_leaks_3", "ML-Leaks 3: no shadow", _no_shadow)
