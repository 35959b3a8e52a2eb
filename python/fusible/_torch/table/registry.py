from collections.abc import Callable
from typing import Any, TypeVar

import torch

Lowering = Callable[..., Any]
"""Takes a Writer and then the op's arguments, with values for tensors. Gives a value, or a list of them."""

LOWERINGS: dict[Any, Lowering] = {}

_Lowering = TypeVar("_Lowering", bound=Lowering)


def lowers(names: str) -> Callable[[_Lowering], _Lowering]:
    """For these ATen ops, such as "relu add.Tensor"."""

    def enter(lowering: _Lowering) -> _Lowering:
        for name in names.split():
            op, _, overload = name.partition(".")
            LOWERINGS[getattr(getattr(torch.ops.aten, op), overload or "default")] = lowering
        return lowering

    return enter
