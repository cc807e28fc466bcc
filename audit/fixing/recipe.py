"""The recipe of a fixed version."""

from functools import partial

from privaudit.audit.data.records import Records
from privaudit.audit.fixing.rounding import RoundedRecipe
from privaudit.audit.flavors.reproduction import own_recipe
from privaudit.audit.repairs.recipe import repaired
from privaudit.audit.schema.fix import Fixed
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe


def as_fixed(recipe: Recipe, fixed: Fixed) -> Recipe:
    recipe = recipe.changed(fixed.changes)
    if fixed.rounding:
        recipe = recipe.around(partial(RoundedRecipe, steps=fixed.rounding))
    return repaired(recipe, fixed.repairs)


def fixed_own_recipe(fixed: Fixed, target: Predictor, members: Records) -> Recipe | None:
    """The recipe that is read off a fixed model, with what the model itself does not show."""
    recipe = own_recipe(target, members)
    if not fixed.from_model:  # the changes are to a function that is not at hand
        fixed = fixed.model_copy(update={"changes": {}})
    return recipe and as_fixed(recipe, fixed)
