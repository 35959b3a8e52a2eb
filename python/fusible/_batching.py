"""Runs many requests as one batch."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fusible._arguments import by_name
from fusible._core import Error
from fusible._engine import Engine, TensorInfo

Arrays: TypeAlias = dict[str, NDArray[Any]]


def _axis_names(info: TensorInfo) -> list[str]:
    """A size that is a formula, which may have commas in it, keeps only a part of its text."""
    text, count = info.shape_text[1:-1], 1
    while count:
        text, count = re.subn(r"\([^()]*\)", "", text)
    return text.split(", ")


def _guess_batch_axis(first: TensorInfo) -> int:
    """Sequences that are joined along time would give wrong results and no error, so a doubt is refused."""
    dynamic = [axis for axis, size in enumerate(first.shape) if size is None]
    named = [axis for axis in dynamic if "batch" in _axis_names(first)[axis].lower()]
    if len(named) == 1 or dynamic == [0]:
        return (named or dynamic)[0]
    raise Error(
        f"say with batch_axes= which axis of '{first.name}' {first.shape_text} is the batch; it must be dynamic"
    )


def _find_batch_axes(engine: Engine, given: Mapping[str, int]) -> dict[str, int]:
    infos = {info.name: info for info in engine.inputs + engine.outputs}
    if not engine.inputs:
        raise Error("a model without inputs has no batch")
    for name, axis in given.items():
        if name not in infos or axis not in range(len(infos[name].shape)):
            raise Error(f"batch_axes has axis {axis} of '{name}', which the model does not have")
    first = engine.inputs[0]
    batch = _axis_names(first)[given[first.name] if first.name in given else _guess_batch_axis(first)]
    axes = {}
    for name, info in infos.items():
        names = _axis_names(info)
        axes[name] = given.get(name, names.index(batch) if batch in names else 0)
        if info.shape[axes[name] :][:1] != (None,):
            raise Error(f"'{name}' {info.shape_text} has no dynamic batch on axis {axes[name]}; see batch_axes=")
    return axes


class Batcher:
    """An engine, and the batch axis of each of its inputs and outputs."""

    def __init__(self, engine: Engine, batch_axes: Mapping[str, int] | None = None) -> None:
        self.engine = engine
        self.axes = _find_batch_axes(engine, by_name(batch_axes, "batch_axes"))

    def run(self, requests: Sequence[Arrays]) -> list[Arrays | Error]:
        """Joins the requests that differ only in their batch. A bad one gets its error, and harms no other."""
        groups = defaultdict(list)
        for number, request in enumerate(requests):
            groups[self._kind_of(request) or number].append(number)
        results: dict[int, Arrays | Error] = {}
        for numbers in groups.values():
            results.update(zip(numbers, self._run_group([requests[number] for number in numbers])))
        return [results[number] for number in range(len(requests))]

    def _kind_of(self, request: Arrays) -> tuple[Any, ...]:
        """Equal for requests that can be joined, and empty for one that must run alone."""
        inputs = self.engine.inputs
        if {name: array.ndim for name, array in request.items()} != {info.name: len(info.shape) for info in inputs}:
            return ()
        arrays = [np.moveaxis(request[info.name], self.axes[info.name], 0) for info in inputs]
        return tuple((a.dtype, a.shape[1:]) for a in arrays) if len({len(a) for a in arrays}) == 1 else ()

    def _run_group(self, requests: Sequence[Arrays]) -> list[Arrays | Error]:
        try:
            return [self.engine.run(requests[0])] if len(requests) == 1 else [*self._run_joined(requests)]
        except Error as error:
            if len(requests) == 1:
                return [error]
        half = len(requests) // 2
        return self._run_group(requests[:half]) + self._run_group(requests[half:])

    def _run_joined(self, requests: Sequence[Arrays]) -> list[Arrays]:
        names = [info.name for info in self.engine.inputs]
        ends = np.cumsum([request[names[0]].shape[self.axes[names[0]]] for request in requests])
        outputs = self.run_batch({name: np.concatenate([r[name] for r in requests], self.axes[name]) for name in names})
        parts = {name: np.split(output, ends[:-1], self.axes[name]) for name, output in outputs.items()}
        return [dict(zip(parts, arrays)) for arrays in zip(*parts.values())]

    def run_batch(self, inputs: Arrays) -> Arrays:
        """Refuses outputs whose rows are not those of the inputs."""
        outputs = self.engine.run(inputs)
        first = self.engine.inputs[0].name
        rows = inputs[first].shape[self.axes[first]]
        for name, output in outputs.items():
            if output.shape[self.axes[name]] != rows:
                raise Error(f"output '{name}' has the shape {list(output.shape)} for a batch of {rows}")
        return outputs
