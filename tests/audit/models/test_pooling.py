"""The quick convolution and pooling of an exported program, against the module's own."""

import pytest
import torch
from torch import nn

from privaudit.audit.models.exported import as_module


@pytest.mark.parametrize(("side", "padding"), [(14, 0), (15, 2)])
def test_answers_and_gradients_are_the_modules_own(side, padding):
    narrow = nn.Conv2d(2, 3, 3, padding=padding), nn.ReLU(), nn.MaxPool2d(2)
    module = nn.Sequential(*narrow, nn.Conv2d(3, 9, 2, bias=False), nn.MaxPool2d(2), nn.Flatten())
    images = torch.randn(4, 2, side, side)
    images[0, :, :8] = 1  # a plain background, on which all four places tie
    program = as_module(torch.export.export(module, (images,)).module())
    assert len(program.pools) == 2
    with torch.no_grad():
        torch.testing.assert_close(program(images), module(images))
    for one in (module, program.train()):
        one(images).square().sum().backward()
    for ours, theirs in zip(program.parameters(), module.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-3, rtol=1e-3)
