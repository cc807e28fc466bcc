"""The exact methods: training again without the records, all of the model or some shards."""

from privaudit.audit.models.ensemble import Ensemble
from privaudit.audit.training.sharded import ShardedRecipe, fit_on_all_cores
from privaudit.audit.unlearning.method import Method, NoParameters, Order, Unlearned


def retrain(order: Order, given: NoParameters) -> Unlearned:
    assert order.recipe is not None
    means = (order.cache, order.executor, order.progress)
    return Unlearned(fit_on_all_cores(order.recipe, order.retain, order.run, *means))


def sisa(order: Order, given: NoParameters) -> Unlearned:
    recipe, model = order.recipe, order.original.native.model
    assert isinstance(recipe, ShardedRecipe)
    changed = [shard for shard in recipe.shards(order.retain) if shard.number not in order.intact]
    shards = dict(enumerate(model.shards)) | recipe.fit_shards(
        changed, order.run, order.cache, order.executor, order.progress, resume=True
    )
    facts = {"shards_retrained": f"{len(changed)} of {recipe.count}"}
    return Unlearned(Ensemble(tuple(shards.values())).native(), {**facts})


RETRAIN = Method("retrain", "Retraining", "", retrain, exact=True, needs=("recipe",))
SISA = Method(
    "sisa",
    "Shard retraining",
    "Bourtoule et al. 2021",
    sisa,
    exact=True,
    needs=("shards", "recipe"),
)
