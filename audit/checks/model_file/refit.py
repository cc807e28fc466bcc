"""Showing that the members are all the training records, by training on them again."""

import logging
import warnings
from functools import partial

import numpy as np

from privaudit.audit.checks.membership.choice import COSTLY_CELLS
from privaudit.audit.checks.model_file.share import NEARLY_ALL
from privaudit.audit.compute.remote import anywhere
from privaudit.audit.data.records import Inputs, Records, join
from privaudit.audit.flavors.cloning import seed_of
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.jobs import Arrays, run_cached, stand_in
from privaudit.audit.schema.errors import ServiceError, described
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run

STEP, SAMPLE = "Training on the members again", 1000
NEARER = 0.2  # than a model that lacks a hundredth of them. Distance grows as the share's root
log = logging.getLogger("privaudit")


def is_reproduced(context: Context, recipe: Recipe) -> bool:
    """Whether the members give the version again, and a few less of them clearly do not."""
    members, target = context.all_members, context.target
    if recipe.uses_torch or not (recipe.is_quick or members.inputs.size <= COSTLY_CELLS // 4):
        return False
    sample = join([members.sample(SAMPLE), context.non_members.sample(SAMPLE)])
    seed, ours = anywhere(seed_of)(target.native.model), target.task.natural(target(sample.inputs))

    def distance(records: Records) -> float:
        key = fingerprint(
            STEP, recipe.fingerprint, recipe.task.key, records.digest, sample.digest, seed
        )
        jobs = {key: partial(_answers, recipe, records, seed, sample.inputs)}
        [found] = run_cached(
            context, STEP, jobs, [members, sample], torch=False, are_references=False, here=True
        )
        return float(np.abs(target.task.natural(found["outputs"]) - ours).mean())

    try:
        near = distance(members)
        if near > 0.01 * target.task.spread(ours):
            return False
        far = distance(members.take(members.draw("refit", context.settings.seed) < NEARLY_ALL))
    except ServiceError:
        raise
    except Exception as error:  # it may be anyone's recipe
        log.debug("The version cannot be trained again (%s).", described(error))
        return False
    return near < NEARER * far


def _answers(recipe: Recipe, records: Records, seed: int, sample: Inputs) -> Arrays:
    with warnings.catch_warnings(action="ignore"):
        return {"outputs": stand_in(recipe, records, Run(seed), sample)(sample)}
