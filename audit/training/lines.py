"""A search's choice as lines to paste into a job file, or into a team's own training code."""

import json
from collections.abc import Mapping
from typing import Any

from privaudit.audit.training.defences import Tuning

RAMP = "min((step + 0.5) / steps / 0.1, 1, (1 - (step + 0.5) / steps) / 0.4)"
AUGMENTS = {
    "flip": "v2.RandomHorizontalFlip()",
    "crop": 'v2.RandomCrop(side, padding=side // 8, padding_mode="edge")',
}


def job_lines(values: Mapping[str, Any], section: str = "model.params") -> list[str]:
    lines = [f"{name}: {json.dumps(value)}" for name, value in values.items()]
    return [f"# in {section}", *lines] if values else []


def torch_lines(given: Tuning) -> list[str]:
    rates = f"lr={given.learning_rate:g}, weight_decay={given.weight_decay:g}"
    lines = [
        f"epochs, batch_size = {given.epochs}, {given.batch_size}",
        f"optimizer = torch.optim.AdamW(model.parameters(), {rates})",
        "steps = epochs * len(loader)  # call scheduler.step() after each batch",
        f"ramp = lambda step: {RAMP}",
        "scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, ramp)",
    ]
    if given.dropout:
        lines.append(f"nn.Dropout({given.dropout:g})  # before each nn.Linear but an input layer")
    if steps := ", ".join(AUGMENTS[name] for name in given.augmentations):
        lines += ["# With torchvision, on each training image:", f"augment = v2.Compose([{steps}])"]
    if given.relax_loss:
        lines += [
            "# RelaxLoss, after loss = F.cross_entropy(logits, y), with epochs counted from 0:",
            f"if loss < {given.relax_loss:g}:",
            "    own = logits.detach().softmax(1).gather(1, y[:, None])",
            "    flat = ((1 - own) / (logits.shape[1] - 1)).expand_as(logits)",
            "    flat = flat.scatter(1, y[:, None], own)",
            "    loss = F.cross_entropy(logits, flat) if epoch % 2 else -loss",
        ]
    if privacy := given.privacy:
        lines += [
            "model, optimizer, loader = opacus.PrivacyEngine().make_private_with_epsilon(",
            "    module=model, optimizer=optimizer, data_loader=loader, epochs=epochs,",
            f"    target_epsilon={privacy.epsilon:g}, target_delta={privacy.delta:g}, "
            f"max_grad_norm={privacy.max_grad_norm:g},",
            ")",
        ]
    return lines


def graph_lines(given: Tuning) -> list[str]:
    rates = f"lr={given.learning_rate:g}, weight_decay={given.weight_decay:g}"
    return [
        f"epochs = {given.epochs}  # on the training nodes, and only the edges between them",
        f"optimizer = torch.optim.Adam(model.parameters(), {rates})",
    ]


def keras_lines(given: Tuning) -> list[str]:
    dropout = [f"keras.layers.Dropout({given.dropout:g})  # in place of each Dropout layer"]
    return [
        *(dropout if given.dropout else ()),
        f"steps = {given.epochs} * math.ceil(len(x) / {given.batch_size})",
        f"rate = keras.optimizers.schedules.CosineDecay({given.learning_rate:g}, steps)",
        f"optimizer = keras.optimizers.AdamW(rate, weight_decay={given.weight_decay:g})",
        "model.compile(optimizer, loss)",
        f"model.fit(x, y, epochs={given.epochs}, batch_size={given.batch_size})",
    ]
