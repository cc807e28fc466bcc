"""PyTorch modules, exported programs and TorchScript, made ready to be read."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch

from privaudit.audit.data.records import Inputs
from privaudit.audit.models.exported import Program
from privaudit.audit.models.leaves import leaves
from privaudit.audit.models.network import Network, forward, is_recurrent
from privaudit.audit.readings.networks.columns import NetworkReading
from privaudit.audit.readings.networks.passes import Runnable
from privaudit.audit.readings.networks.torch_network import read_network
from privaudit.audit.readings.reading import Candidates
from privaudit.audit.training.pretrained import weights_at_hand

COMPARED = 4096  # numbers of two matrices, to tell whether one began as the other
ALIKE = 0.5


def read_module(
    network: Network, candidates: Candidates, prediction: Sequence[str], *, are_shares: bool
) -> NetworkReading:
    own = network.copy()
    module = own.module
    programs = [part for part in module.modules() if isinstance(part, Program)]
    for program in programs:
        program.settle()
    size = next((one.fixed_batch for one in programs), None)

    def run(batch: torch.Tensor) -> torch.Tensor:
        if len(prediction) < 2:
            return forward(module, batch)
        named = leaves(module(batch))
        return torch.hstack([named[name].reshape(len(batch), -1) for name in prediction])

    def batches(inputs: Inputs) -> Iterator[torch.Tensor]:
        for batch in own.batches(inputs):
            yield from batch.split(size or len(batch))

    runnable = Runnable(run, batches, [*module.parameters()], are_shares, _buffers(module), size)
    unread = []
    starts = _starts(module, [*network.bases, *_bases_named_in(module)])
    if not starts and not all(map(weights_at_hand, network.bases)):
        unread.append(
            "how its weights differ from its pretrained base, which is not on this machine"
        )
    if not all(isinstance(one, torch.Tensor) for one in module.state_dict().values()):
        unread.append("the quantised layers of the network")
    with ExitStack() as plainly:  # fused operations would hide their layers
        plainly.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
        if any(map(is_recurrent, module.modules())):
            plainly.enter_context(torch.backends.mkldnn.flags(False, allow_tf32=None))
            plainly.enter_context(torch.backends.cudnn.flags(enabled=False))
        reading = read_network(runnable, candidates, starts)
    return replace(reading, unread=(*reading.unread, *unread))


def _buffers(module: torch.nn.Module) -> list[torch.Tensor]:
    loose = (one for part in module.modules() for one in vars(part).values())
    every = (*module.buffers(), *filter(torch.is_tensor, loose))
    # Pruning keeps a weight's mask, and their product, beside it.
    pruned = {name.removesuffix("_orig") for name in module.state_dict() if name.endswith("_orig")}
    twins = {
        id(getattr(module.get_submodule(path), last + end, None))
        for path, _, last in (name.rpartition(".") for name in pruned)
        for end in ("", "_mask")
    }
    return [one for one in every if id(one) not in twins]


def _bases_named_in(module: torch.nn.Module) -> Iterator[str]:
    """Where timm and transformers note the weights that a network may have begun with."""
    for part in module.modules() if {"timm", "transformers"} & sys.modules.keys() else ():
        notes = getattr(part, "pretrained_cfg", None)
        if isinstance(notes, Mapping):
            yield from filter(None, (notes.get("hf_hub_id"), notes.get("file")))
        if name := getattr(getattr(part, "config", None), "name_or_path", None):
            yield name


def _starts(module: torch.nn.Module, bases: Iterable[str]) -> dict[int, torch.Tensor]:
    """Each matrix's start in the first base that fits, by likeness, since export renames them."""
    own = [one for one in module.parameters() if one.ndim > 1]
    for name in dict.fromkeys(bases):
        theirs, found = _matrices(name), {}
        for one in own:
            if alike := [other for other in theirs if other.shape == one.shape]:
                first = torch.stack(
                    [each.flatten()[:COMPARED].cpu().float() for each in (one, *alike)]
                )
                likeness = torch.cosine_similarity(first[:1], first[1:])
                if likeness.max() > ALIKE:
                    found[id(one)] = alike[int(likeness.argmax())]
        # The model's own checkpoint is no start.
        is_same = [
            id(one) in found and one.cpu().equal(found[id(one)].to(one.dtype)) for one in own
        ]
        if found and not all(is_same):
            return found
    return {}


def _matrices(name: str) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    for file in weights_at_hand(name):
        try:
            state = torch.load(file, "cpu", weights_only=True)
        except Exception:  # it is more than plain tensors, and is not run
            continue
        found += (one for one in leaves(state).values() if torch.is_tensor(one) and one.ndim > 1)
    return found
