"""Causal language models and sequence classifiers of transformers, each with its tokenizer."""

import re
from pathlib import Path
from typing import Any

from privaudit.audit.data.records import Inputs
from privaudit.audit.flavors.flavor import Saving, Stored
from privaudit.audit.flavors.pytorch import Pytorch, with_bases
from privaudit.audit.models import hub
from privaudit.audit.models.native import Native, is_instance

ABOUT = "privaudit_language_model"  # in the metadata of one that we saved
PACKAGES = ("torch", "transformers")


class Transformers(Pytorch):
    name, module, marker = "transformers", "mlflow.transformers", ""
    release, weights = ("transformers", "transformers_version"), ("model_binary",)

    def recognises(self, model: Any) -> bool:
        return isinstance(model, tuple) and hasattr(model[0], "generate")

    def owns(self, native: Native) -> bool:
        is_reader = is_instance(native.model, "privaudit.audit.models.text", "Reader")
        return is_reader or native.language is not None

    def adapt(self, model: Any, device: str | None, **about: Any) -> Native:
        from privaudit.audit.models.text import adapt_text

        native = adapt_text(model[0], model[1], device, **about)
        return with_bases(native, [about["base"]] if about.get("base") else ())

    def load_options(self, stored: Stored) -> dict[str, Any]:
        """Refuse classes that transformers does not have, since MLflow would run their code."""
        import transformers

        saved = stored.flavors[self.name]
        parts = ("pipeline_model", "processor", *saved.get("components", ()))
        if not all(hasattr(transformers, kind) for p in parts if (kind := saved.get(f"{p}_type"))):
            raise hub.own_code("The model")
        return {"return_type": "components"}

    def adapt_loaded(self, loaded: Any, stored: Stored, device: str | None) -> Native:
        # A folder that it was loaded from is as likely its own checkpoint as its base.
        source = stored.flavors[self.name].get("source_model_name") or "."
        is_base = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source) and not Path(source).exists()
        about = stored.metadata.get(ABOUT) or {"base": source if is_base else None}
        return self.adapt((loaded["model"], loaded.get("tokenizer")), device, **about)

    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        if (model := native.language) is not None:
            about = {name: getattr(model, name) for name in ("base", "starts", "settled", "window")}
            parts = {"model": model.module, "tokenizer": model.tokenizer}
            options: dict[str, Any] = {"task": "text-generation"}
            return Saving(self.module, parts, PACKAGES, options, metadata={ABOUT: about})
        network = native.network
        assert network is not None
        parts = {"model": network.to_save().model, "tokenizer": network.encoder.tokenizer}
        options = {"task": "text-classification", "model_config": {"truncation": True}}
        return Saving(self.module, parts, PACKAGES, options)


FLAVOR = Transformers()
