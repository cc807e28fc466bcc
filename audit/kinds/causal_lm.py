"""The recipe for a causal language model: full or LoRA fine-tuning, from its base."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from privaudit.audit.data.records import Records
from privaudit.audit.data.texts import texts_of
from privaudit.audit.models.hub import fetch, is_causal, not_supported, read_pretrained
from privaudit.audit.models.language import LanguageModel, windows
from privaudit.audit.models.native import Native
from privaudit.audit.models.network import Network
from privaudit.audit.models.text import PADDING, padded
from privaudit.audit.schema.errors import InputError, require
from privaudit.audit.schema.settings import Release
from privaudit.audit.training.canaries import planted
from privaudit.audit.training.freezing import freeze
from privaudit.audit.training.loop import refuse_weights, train
from privaudit.audit.training.networks import NetworkRecipe
from privaudit.audit.training.parameters import CausalParameters
from privaudit.audit.training.recipe import Run

ROWS_AT_ONCE = 4  # on a CPU, where padding costs as much as text


class Writer(torch.nn.Module):
    """From padded tokens to each row's summed loss and its number of tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        lengths = (tokens != PADDING).sum(dim=1)
        order, sums = lengths.argsort(), []
        for rows in order.split(len(order) if tokens.is_cuda else ROWS_AT_ONCE):
            some = tokens[rows, : max(int(lengths[rows].max()), 2)]
            logits = self.model(input_ids=some[:, :-1].clamp(min=0), use_cache=False).logits
            losses = functional.cross_entropy(
                logits.float().flatten(0, 1),
                some[:, 1:].flatten(),
                ignore_index=PADDING,
                reduction="none",
            )
            sums.append(losses.view(len(rows), -1).sum(dim=1))
        return torch.stack([torch.cat(sums)[order.argsort()], lengths - 1], dim=1)


def token_rows(model: LanguageModel, texts: Sequence[str], length: int) -> Records:
    """Each text with its start and its end. One that is too long becomes several rows."""
    end = [] if model.tokenizer.eos_token_id is None else [model.tokenizer.eos_token_id]
    length = min(length, model.context)
    rows = [row for one in model.encode(texts) for row, _ in windows(one + end, length)]
    return Records(padded(rows, 2), np.zeros(len(rows)))


class CausalRecipe(NetworkRecipe[CausalParameters]):
    def has_short_form(self, records: Records) -> bool:
        return False

    def space(self, records: Records, release: Release) -> None:
        return None

    def build(self, records: Records, device: str | None) -> Network:
        given, model = self.parameters, self.base(device)
        freeze(model.module, given.freeze, set())
        module = model.module.float()
        if given.lora is not None:
            peft = require("peft", "LoRA")
            config = peft.LoraConfig(
                r=given.lora, lora_alpha=2 * given.lora, target_modules="all-linear"
            )
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "fan_in_fan_out")
                module = peft.get_peft_model(module, config)
        return Network(Writer(module), model.device, model.tokenizer)

    def base(self, device: str | None) -> LanguageModel:
        import transformers

        given = self.parameters
        if given.pretrained:
            module, tokenizer, _ = read_pretrained(given.name)
            if given.arguments:
                raise InputError("model.params.arguments is for a model that is not pretrained.")
        else:
            folder, safe = fetch(given.name), {"trust_remote_code": False}
            config = transformers.AutoConfig.from_pretrained(folder, **given.arguments, **safe)
            module = transformers.AutoModelForCausalLM.from_config(config, **safe)  # type: ignore[no-untyped-call]
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **safe)
        if not is_causal(type(module).__name__):
            raise not_supported(type(module).__name__)
        return LanguageModel.of(module.requires_grad_(True), tokenizer, device, name=given.name)

    def fit(self, records: Records, run: Run) -> Native:
        given, built = self.parameters, self.start(records, run)
        module: Any = built.module.model
        model = LanguageModel(
            module,
            built.encoder,
            base=given.name if given.pretrained else None,
            settled=True,
            window=given.max_length,
        )
        canaries = [one.text for one in planted(given.canaries) for _ in range(one.repeats)]
        refuse_weights(records, "A language model")
        rows = token_rows(model, [*texts_of(records.inputs), *canaries], given.max_length)
        if run.validation:
            held = token_rows(model, texts_of(run.validation.inputs), given.max_length)
            run = replace(run, validation=held)
        train(Network(built.module, built.device), rows, self.task, self.plan, run)
        # Merged, so that the version stands alone and does not follow its base's later changes.
        return replace(model, module=module.merge_and_unload() if given.lora else module).native()
