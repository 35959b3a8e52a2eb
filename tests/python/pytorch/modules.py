"""What the tests of the PyTorch front end share."""

import torch
from torch import nn
from torch.utils import _pytree as pytree


class Function(nn.Module):
    """A module with this forward, which also gets the named parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)
        self.parts = list(parts)

    def forward(self, *args):
        return self.function(*args, **{name: getattr(self, name) for name in self.parts})


def on(device, value):
    return pytree.tree_map_only(torch.Tensor | nn.Module, lambda part: part.to(device), value)


def assert_same(got, right, tolerance=None):
    """The same structure and types, and nearly the same values. A GPU rounds the operands of products."""
    (got, got_spec), (right, right_spec) = pytree.tree_flatten(got), pytree.tree_flatten(right)
    assert got_spec == right_spec
    for a, b in zip(got, right):
        if not isinstance(b, torch.Tensor):
            assert a == b
            continue
        limit = tolerance or (2e-2 if b.dtype.itemsize == 2 else 3e-3 if b.is_cuda else 2e-5)
        scale = float(b.double().nan_to_num(0, 0, 0).abs().max()) if b.numel() else 0
        limit = limit if b.is_floating_point() else 0
        torch.testing.assert_close(a, b, rtol=limit, atol=limit * scale, equal_nan=True)


def signatures(plan):
    return [step["signature"] for step in plan.to_dict()["steps"]]


def kinds(plan):
    return [step["kind"] for step in plan.to_dict()["steps"]]
