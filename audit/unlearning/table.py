"""Every unlearning method, and what each needs of the model."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.options import as_name
from privaudit.audit.schema.part import Part
from privaudit.audit.unlearning import parameters as takes
from privaudit.audit.unlearning.exact import RETRAIN, SISA
from privaudit.audit.unlearning.method import Method, Need, UnlearnRequest

NETWORK: Need = (
    lambda request: request.original.native.network,
    "needs a single PyTorch network. Use --method retrain, sisa for a model in shards, or "
    "npo for a language model",
)
LANGUAGE: Need = (
    lambda request: request.original.native.language,
    "needs a language model. Use another method",
)
CLASSES: Need = (
    lambda request: request.original.task.classes,
    "needs a classifier. Use --method retrain",
)
WHOLE_CLASS: Need = (
    lambda request: request.label is not None,
    "forgets whole classes only. Give --class, or use another method",
)
NUMBERS: Need = (
    lambda request: (
        (net := request.original.native.network) and not hasattr(net.encoder, "tokenizer")
    ),
    "learns noise for inputs, which texts cannot be. Use --method svd",
)


def _late(place: str, title: str, paper: str, parameters: type[Part], *needs: Need) -> Method:
    """The method at "file:function". Its file loads torch, so it is imported only when it runs."""

    def apply(request: UnlearnRequest, given: Any) -> Any:
        return pkgutil.resolve_name(f"{__package__}.{place}")(request, given)

    return Method(place.partition(":")[2], title, paper, apply, parameters, needs=needs)


METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        RETRAIN,
        SISA,
        _late("svd:svd", "Deep Unlearning", "Kodge et al. 2024", takes.Svd, NETWORK, WHOLE_CLASS),
        _late("ssd:ssd", "Synaptic dampening", "Foster et al. 2024", takes.Ssd, NETWORK),
        _late("salun:salun", "SalUn", "Fan et al. 2024", takes.SalUn, NETWORK, CLASSES),
        _late("scrub:scrub", "SCRUB", "Kurmanji et al. 2023", takes.Scrub, NETWORK, CLASSES),
        _late(
            "unsir:unsir", "UNSIR", "Tarun et al. 2023", takes.Unsir, NETWORK, WHOLE_CLASS, NUMBERS
        ),
        _late("finetune:eu_k", "EU-k", "Goel et al. 2022", takes.LastLayers, NETWORK),
        _late("finetune:cf_k", "CF-k", "Goel et al. 2022", takes.LastLayers, NETWORK),
        _late("neggrad:neggrad", "NegGrad+", "Kurmanji et al. 2023", takes.NegGrad, NETWORK),
        _late("finetune:finetune", "Fine-tuning", "", takes.Steps, NETWORK),
        _late("language:gradient_ascent", "Gradient ascent", "", takes.Ascent, LANGUAGE),
        _late("language:npo", "NPO", "Zhang et al. 2024", takes.Npo, LANGUAGE),
    )
}


def misfit(method: Method, request: UnlearnRequest) -> str | None:
    lacking = (text for holds, text in method.needs if not holds(request))
    return next((f"The method {method.name} {text}." for text in lacking), None)


def select_methods(names: Sequence[str]) -> list[Method]:
    asked = [as_name(part) for name in names for part in name.split(",")]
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
