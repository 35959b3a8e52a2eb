from collections.abc import Callable
from typing import Any, TypeVar

import torch

Lowering = Callable[..., Any]
"""Takes a Writer and then the op's arguments, with values for tensors. Gives a value, or a list of them."""

LOWERINGS: dict[Any, Lowering] = {}

_Lowering = TypeVar("_Lowering", bound=Lowering)


def ops_named(names: str) -> list[Any]:
    """ATen's ops, by names such as "relu add.Tensor"."""
    parts = (name.partition(".") for name in names.split())
    return [getattr(getattr(torch.ops.aten, op), overload or "default") for op, _, overload in parts]


def lowers(names: str) -> Callable[[_Lowering], _Lowering]:
    def enter(lowering: _Lowering) -> _Lowering:
        LOWERINGS.update(dict.fromkeys(ops_named(names), lowering))
        return lowering

    return enter
