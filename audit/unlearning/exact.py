"""The exact methods: training again without the records, all of the model or some shards."""

from privaudit.audit.training.ensemble import Ensemble
from privaudit.audit.training.sharded import ShardedRecipe, fit_on_all_cores
from privaudit.audit.unlearning.method import Method, Need, NoParameters, Unlearned, UnlearnRequest


def retrain(request: UnlearnRequest, given: NoParameters) -> Unlearned:
    assert request.recipe is not None
    means = (request.cache, request.executor, request.progress)
    return Unlearned(fit_on_all_cores(request.recipe, request.retain, request.run, *means))


def sisa(request: UnlearnRequest, given: NoParameters) -> Unlearned:
    recipe, model = request.recipe, request.original.native.model
    assert isinstance(recipe, ShardedRecipe)
    changed = [
        shard for shard in recipe.shards(request.retain) if shard.number not in request.intact
    ]
    shards = dict(enumerate(model.shards)) | recipe.fit_shards(
        changed, request.run, request.cache, request.executor, request.progress, resume=True
    )
    native = Ensemble(tuple(shards.values())).native()
    return Unlearned(native, {"shards_retrained": f"{len(changed)} of {recipe.count}"})


RECIPE: Need = (
    lambda request: request.recipe is not None and not request.recipe.is_guess,
    "must train the model as you did, and no clone of it reproduces it. Give your training "
    "function with --recipe",
)
SHARDS: Need = (
    lambda request: (
        isinstance(request.original.native.model, Ensemble)
        and isinstance(request.recipe, ShardedRecipe)
    ),
    "needs a model that was trained with `shards`. Use --method retrain",
)
RETRAIN = Method("retrain", "Retraining", "", retrain, exact=True, needs=(RECIPE,))
SISA = Method(
    "sisa", "Shard retraining", "Bourtoule et al. 2021", sisa, exact=True, needs=(SHARDS, RECIPE)
)
