"""Spreads an engine over a Ray cluster: a deployment for Ray Serve, and a step of a Ray Data job.

It needs the extra `fusible[ray]`. A model is an engine, which Ray copies to each worker, or the path of a file that
each worker can read and compiles with `compile_options`.
"""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ray import serve
from starlette.requests import Request
from starlette.responses import Response

from fusible._arguments import Path, by_name
from fusible._batching import Arrays, Batcher
from fusible._core import Error
from fusible._engine import Engine, compile

__all__ = ["Predictor", "Server", "application"]


def _open(model: Engine | Path, compile_options: Mapping[str, Any] | None) -> Engine:
    if not isinstance(model, Engine):
        return compile(model, **compile_options or {})
    if compile_options:
        raise Error("compile_options are for a file; an engine keeps its own")
    return model


def _to_arrays(inputs: Mapping[str, Any], float_inputs: frozenset[str] = frozenset()) -> Arrays:
    """JSON does not tell 1.0 from 1, so `float_inputs` names those whose numbers are floats."""
    try:
        given = by_name(inputs, "inputs")
        return {name: np.asarray(value, float if name in float_inputs else None) for name, value in given.items()}
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"the inputs must be arrays of numbers: {error}") from None


class Server:
    """One replica of `application`."""

    def __init__(
        self,
        model: Engine | Path,
        compile_options: Mapping[str, Any] | None,
        batch_axes: Mapping[str, int] | None,
        max_batch_size: int,
        batch_wait_timeout_s: float,
    ) -> None:
        self._engine = _open(model, compile_options)
        self._float_inputs = frozenset(info.name for info in self._engine.inputs if "float" in info.dtype)
        self._batcher = Batcher(self._engine, batch_axes) if max_batch_size > 1 else None
        self._run_together.set_max_batch_size(max_batch_size)
        self._run_together.set_batch_wait_timeout_s(batch_wait_timeout_s)

    @serve.batch  # type: ignore[untyped-decorator]
    async def _run_together(self, requests: list[Arrays]) -> list[Arrays | Error]:
        # In a thread, so that the next batch gathers meanwhile.
        if self._batcher is None:
            return [await asyncio.to_thread(self._engine.run, requests[0])]
        return await asyncio.to_thread(self._batcher.run, requests)

    async def run(self, inputs: Mapping[str, Any]) -> Arrays:
        """As `Engine.run`, for callers with a handle."""
        result: Arrays | Error = await self._run_together(_to_arrays(inputs))
        if isinstance(result, Error):
            raise result
        return result

    async def __call__(self, request: Request) -> Response:
        """Takes and gives a JSON object of nested lists. A refused request gets the status 400, and its `error`."""
        try:
            outputs = await self.run(_to_arrays(await request.json(), self._float_inputs))
        except (Error, ValueError) as error:
            return Response(json.dumps({"error": str(error)}), 400, media_type="application/json")
        lists = {name: output.tolist() for name, output in outputs.items()}
        return Response(json.dumps(lists), media_type="application/json")


def application(
    model: Engine | Path,
    *,
    compile_options: Mapping[str, Any] | None = None,
    batch_axes: Mapping[str, int] | None = None,
    max_batch_size: int = 32,
    batch_wait_timeout_s: float = 0.005,
    **deployment_options: Any,
) -> serve.Application:
    """What `serve.run` takes. Each request is a whole input of the model, with a batch of any size.

    Args:
        model: An engine, or the path of a file.
        compile_options: For a file, the options of `fusible.compile`.
        batch_axes: The batch axis of inputs and outputs, by name, where the model's names for sizes do not tell.
        max_batch_size: How many requests may run as one. With 1, the model needs no batch axis.
        batch_wait_timeout_s: How long the first request waits for others.
        deployment_options: For `serve.deployment`, such as num_replicas and ray_actor_options.
    """
    # Ray's own default would never let a batch fill.
    options = {"max_ongoing_requests": 2 * max_batch_size} | deployment_options
    deployment = serve.deployment(**options)(Server)
    return deployment.bind(model, compile_options, batch_axes, max_batch_size, batch_wait_timeout_s)


class Predictor:
    """A class for `Dataset.map_batches`. It reads a column for each input, and adds one for each output.

    A row has no batch axis. Rows may differ in shape, as sequences do in length.
    """

    def __init__(
        self,
        model: Engine | Path,
        compile_options: Mapping[str, Any] | None = None,
        batch_axes: Mapping[str, int] | None = None,
    ) -> None:
        self._batcher = Batcher(_open(model, compile_options), batch_axes)

    def __call__(self, batch: Arrays) -> Arrays:
        names = [info.name for info in self._batcher.engine.inputs]
        if missing := [name for name in names if name not in batch]:
            raise Error(f"the model's inputs {missing} are not among the columns {list(batch)}")
        columns = {name: batch[name] for name in names}
        is_ragged = any(column.dtype.hasobject for column in columns.values())
        return batch | (self._run_rows(columns) if is_ragged else self._run_columns(columns))

    def _run_columns(self, columns: Arrays) -> Arrays:
        outputs = self._batcher.run_batch(self._with_batch_in_place(columns))
        return {name: np.moveaxis(output, self._batcher.axes[name], 0) for name, output in outputs.items()}

    def _run_rows(self, columns: Arrays) -> Arrays:
        rows = [{name: _dense(value)[None] for name, value in zip(columns, row)} for row in zip(*columns.values())]
        results = {info.name: np.empty(len(rows), object) for info in self._batcher.engine.outputs}
        for number, outputs in enumerate(self._batcher.run([self._with_batch_in_place(row) for row in rows])):
            if isinstance(outputs, Error):
                raise outputs
            for name, output in outputs.items():
                results[name][number] = output.squeeze(self._batcher.axes[name])
        return results

    def _with_batch_in_place(self, columns: Arrays) -> Arrays:
        return {name: np.moveaxis(column, 0, self._batcher.axes[name]) for name, column in columns.items()}


def _dense(value: Any) -> NDArray[Any]:
    """Ray gives a nested list as an array of arrays."""
    array = np.asarray(value)
    return np.stack([_dense(part) for part in array]) if array.dtype.hasobject and array.ndim else array
