"""Every unlearning method, and what each needs of the model."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.part import Part
from privaudit.audit.training.ensemble import Ensemble
from privaudit.audit.training.sharded import ShardedRecipe
from privaudit.audit.unlearning import parameters as takes
from privaudit.audit.unlearning.exact import RETRAIN, SISA
from privaudit.audit.unlearning.method import Method, Unlearned, UnlearnRequest

CLASSIFIER, WHOLE_CLASS = ("network", "classifier"), ("network", "class")


def _approximate(
    name: str,
    title: str,
    paper: str,
    parameters: type[Part],
    needs: tuple[str, ...],
    file: str = "",
) -> Method:
    def apply(
        request: UnlearnRequest, given: Any
    ) -> Unlearned:  # late, since these files load torch
        module = importlib.import_module(f"{__package__}.{file or name}")
        return getattr(module, name)(request, given)  # type: ignore[no-any-return]

    return Method(name, title, paper, apply, parameters, needs=needs)


METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        RETRAIN,
        SISA,
        _approximate("svd", "Deep Unlearning", "Kodge et al. 2024", takes.Svd, WHOLE_CLASS),
        _approximate("ssd", "Synaptic dampening", "Foster et al. 2024", takes.Ssd, ("network",)),
        _approximate("salun", "SalUn", "Fan et al. 2024", takes.SalUn, CLASSIFIER),
        _approximate("scrub", "SCRUB", "Kurmanji et al. 2023", takes.Scrub, CLASSIFIER),
        _approximate("unsir", "UNSIR", "Tarun et al. 2023", takes.Unsir, (*WHOLE_CLASS, "numbers")),
        _approximate(
            "eu_k", "EU-k", "Goel et al. 2022", takes.LastLayers, ("network",), "finetune"
        ),
        _approximate(
            "cf_k", "CF-k", "Goel et al. 2022", takes.LastLayers, ("network",), "finetune"
        ),
        _approximate("neggrad", "NegGrad+", "Kurmanji et al. 2023", takes.NegGrad, ("network",)),
        _approximate("finetune", "Fine-tuning", "", takes.Steps, ("network",)),
        _approximate(
            "gradient_ascent", "Gradient ascent", "", takes.Ascent, ("language",), "language"
        ),
        _approximate("npo", "NPO", "Zhang et al. 2024", takes.Npo, ("language",), "language"),
    )
}


def _takes_numbers(request: UnlearnRequest) -> bool:
    network = request.original.native.network
    return network is not None and not hasattr(network.encoder, "tokenizer")


# Whether an order has what a method needs, and what to say if it has not.
NEEDS: dict[str, tuple[Callable[[UnlearnRequest], bool], str]] = {
    "recipe": (
        lambda request: request.recipe is not None and not request.recipe.is_guess,
        "must train the model as you did, and no clone of it reproduces it. Give your training "
        "function with --recipe",
    ),
    "shards": (
        lambda request: (
            isinstance(request.original.native.model, Ensemble)
            and isinstance(request.recipe, ShardedRecipe)
        ),
        "needs a model that was trained with `shards`. Use --method retrain",
    ),
    "network": (
        lambda request: request.original.native.network is not None,
        "needs a single PyTorch network. Use --method retrain, sisa for a model in shards, or "
        "npo for a language model",
    ),
    "language": (
        lambda request: request.original.native.language is not None,
        "needs a language model. Use another method",
    ),
    "classifier": (
        lambda request: bool(request.original.task.classes),
        "needs a classifier. Use --method retrain",
    ),
    "class": (
        lambda request: request.label is not None,
        "forgets whole classes only. Give --class, or use another method",
    ),
    "numbers": (_takes_numbers, "learns noise for inputs, which texts cannot be. Use --method svd"),
}


def misfit(method: Method, request: UnlearnRequest) -> str | None:
    lacking = (NEEDS[need][1] for need in method.needs if not NEEDS[need][0](request))
    return next((f"The method {method.name} {text}." for text in lacking), None)


def select_methods(names: Sequence[str]) -> list[Method]:
    asked = [part.strip().lower().replace("-", "_") for name in names for part in name.split(",")]
    if unknown := [name for name in asked if name not in (*METHODS, "all")]:
        raise InputError(
            f"There is no method {unknown[0]!r}. Choose from: {', '.join(METHODS)}, all."
        )
    return list(METHODS.values()) if "all" in asked else [METHODS[n] for n in dict.fromkeys(asked)]


def share_out(given: Mapping[str, Any], methods: Sequence[Method]) -> dict[str, dict[str, Any]]:
    """Each method's parameters. NAME goes to all that take it, and METHOD.NAME to that one."""
    shares: dict[str, dict[str, Any]] = {method.name: {} for method in methods}
    for key in sorted(given, key=lambda key: "." in key):
        owner, _, name = key.lower().replace("-", "_").rpartition(".")
        takers = [m for m in methods if owner in ("", m.name) and name in m.parameters.model_fields]
        if not takers:
            known = dict.fromkeys(n for method in methods for n in method.parameters.model_fields)
            raise InputError(
                f"No method here has the parameter {key!r}. "
                + (f"They take: {', '.join(known)}." if known else "Remove it.")
            )
        for method in takers:
            shares[method.name][name] = given[key]
    return shares
