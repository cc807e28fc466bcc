"""A language model's network, cut before its last layer so that only wanted logits are made."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from privaudit.audit.models.fused import fuse_activations

LONGEST_WINDOW = 2048  # a longer one would cost more memory than it adds
PADDING = -1
INCIDENTAL = ("_name_or_path", "transformers_version")  # in a configuration


class _ReachedError(Exception):
    """It ends a pass at the last layer, and carries what that was given."""


@dataclass(frozen=True, eq=False)
class Transformer:
    module: Any
    # Tables of scores, by the text's key and the digest of the model that they were compared with.
    remembered: dict[tuple[bytes, str | None], np.ndarray] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        fuse_activations(self.module)

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self.module, "remembered": {}}

    @property
    def device(self) -> torch.device:
        return torch.device(self.module.device)

    @property
    def has_encoder(self) -> bool:
        return bool(getattr(self.module.config, "is_encoder_decoder", False))

    @cached_property
    def positions(self) -> int:
        config = self.module.config.get_text_config()
        return int(min(getattr(config, "max_position_embeddings", LONGEST_WINDOW), LONGEST_WINDOW))

    @property
    def vocabulary(self) -> int:
        return int(self.module.get_input_embeddings().weight.shape[0])

    @cached_property
    def digest(self) -> str:
        """A digest of all that decides its answers. It must no longer be in training."""
        config = {k: v for k, v in self.module.config.to_dict().items() if k not in INCIDENTAL}
        digest = hashlib.sha256(repr((sorted(config.items()), self.device.type)).encode())
        for tensor in {one.data_ptr(): one for one in self.module.state_dict().values()}.values():
            digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def whole(self, tokens: torch.Tensor, source: torch.Tensor | None = None) -> torch.Tensor:
        """The logits of every place. Padding is on the right, where no token before it sees it."""
        given = {"input_ids": tokens.clamp(min=0)}
        if self.has_encoder:
            source = tokens if source is None else source
            given = {
                "input_ids": source.clamp(min=0),
                "attention_mask": (source != PADDING).long(),
                "decoder_input_ids": given["input_ids"],
            }
        logits: torch.Tensor = self.module(**given, use_cache=False).logits
        return logits

    def states(self, tokens: torch.Tensor, source: torch.Tensor | None = None) -> torch.Tensor:
        """What `logits` needs of each place."""
        return (
            self.whole(tokens, source) if self._head is None else self._before_head(tokens, source)
        )

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        """The logits of some places, from a row of `states` for each."""
        if self._head is None:
            return states
        return self._head(states) if self._is_head_last else self._through_head(states)

    @property
    def head_weights(self) -> list[torch.Tensor]:
        return [] if self._head is None else list(self._head.parameters())

    @property
    def plain_head(self) -> torch.Tensor | None:
        """The last layer's matrix, if the logits are just the product of that and the states."""
        is_plain = type(self._head) is torch.nn.Linear and self._head.bias is None
        return self._head.weight if is_plain and self._is_head_last else None

    @cached_property
    def _head(self) -> Any:
        """Its last layer, if that is called once with a row for each place."""
        with suppress(Exception), torch.no_grad():  # each architecture differs in its own way
            if self._before_head(tokens := self._trial(2, 3), None).shape[:2] == tokens.shape:
                return self.module.get_output_embeddings()
        return None

    @cached_property
    def _is_head_last(self) -> bool:
        """Whether nothing follows that layer. Gemma caps its logits, and Cohere scales them."""
        with torch.no_grad():
            states = self._before_head(self._trial(1, 3), None)[0]
            return torch.allclose(self._head(100 * states), self._through_head(100 * states), 1e-3)

    def _before_head(self, tokens: torch.Tensor, source: torch.Tensor | None) -> torch.Tensor:
        def stop(layer: Any, inputs: tuple[torch.Tensor]) -> None:
            raise _ReachedError(inputs[0])

        try:
            with self.module.get_output_embeddings().register_forward_pre_hook(stop):
                self.whole(tokens, source)
        except _ReachedError as reached:
            states: torch.Tensor = reached.args[0]
            return states
        raise LookupError("The last layer was not called.")

    def _through_head(self, states: torch.Tensor) -> torch.Tensor:
        """Let the model itself finish, from a pass over one token that gets these states."""
        with self._head.register_forward_pre_hook(lambda *_: (states[None],)):
            return self.whole(self._trial(1, 1))[0]

    def _trial(self, rows: int, length: int) -> torch.Tensor:
        return torch.arange(1, 1 + rows * length, device=self.device).view(rows, length)
