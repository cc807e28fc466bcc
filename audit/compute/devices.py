"""Choosing the device for torch models."""

import torch

from privaudit.audit.schema.errors import InputError


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name!r} cannot be used here. Try --device cpu.") from error
    return device
