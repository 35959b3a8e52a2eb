"""fusible as an `onnx.backend.base.Backend`, for ONNX's own test suite. It needs the package onnx.

Engines use strict precision. The suite passes even axes and scales as inputs, which fusible must know at build time. A
model with such inputs is compiled when it first runs, and again whenever their values change.

A model that draws random numbers is refused here. ONNX wants new ones in each call, and an engine repeats its own.
"""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import fusible

_OLDEST_OPSET = 7
_RANDOM_OPS = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}

# The places of the inputs that must be constant, by op.
_SETTINGS: dict[str, tuple[int, ...]] = {
    "Col2Im": (2,),
    "CumProd": (1,),
    "CumSum": (1,),
    "DFT": (1, 2),
    "Dropout": (1, 2),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "Pad": (3,),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (3, 4),
    "Squeeze": (1,),
    "Unsqueeze": (1,),
    "Upsample": (1,),
}


def _walk(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g)


def _find_settings(graph: onnx.GraphProto) -> set[str]:
    """The names of the values that an input in `_SETTINGS` follows from."""
    names: set[str] = set()
    for node in reversed(list(_walk(graph))):
        places = (1,) if node.op_type.startswith("Reduce") else _SETTINGS.get(node.op_type, ())
        if names.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            places = (0,) if node.op_type == "CastLike" else tuple(range(len(node.input)))
        names.update(name for place, name in enumerate(node.input) if place in places and name)
    return names


def refuse_random_ops(model: onnx.ModelProto) -> None:
    if drawing := sorted(_RANDOM_OPS.intersection(node.op_type for node in _walk(model.graph))):
        raise fusible.Error(
            f"the backend does not run {', '.join(drawing)}: an engine draws the same random numbers in every call; "
            "fusible.compile takes the model if that will do"
        )


def _to_array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


class PreparedModel(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> None:
        constants = {initializer.name for initializer in model.graph.initializer}
        self._model = model
        self._options = {"precision": "strict", **options, "device": device.lower()}
        self._names = [declared.name for declared in model.graph.input if declared.name not in constants]
        self._settings = sorted(_find_settings(model.graph).intersection(self._names))
        self._compiled: tuple[list[onnx.TensorProto], fusible.Engine] | None = None
        if not self._settings:
            self._engine_for([])

    def _engine_for(self, settings: list[onnx.TensorProto]) -> fusible.Engine:
        if self._compiled is None or self._compiled[0] != settings:
            bound = onnx.ModelProto()
            bound.CopyFrom(self._model)
            bound.graph.initializer.extend(settings)
            with tempfile.TemporaryDirectory() as folder:
                onnx.save(bound, Path(folder, "model.onnx"))
                self._compiled = settings, fusible.compile(Path(folder, "model.onnx"), **self._options)
        return self._compiled[1]

    def run(self, inputs: Mapping[str, Any] | Sequence[Any], **_: Any) -> tuple[Any, ...]:
        """Takes the inputs by name or in the model's order, and gives the outputs in its order."""
        if not isinstance(inputs, Mapping):
            ordered = [inputs] if isinstance(inputs, np.ndarray) else inputs
            if len(ordered) != len(self._names):
                raise fusible.Error(f"the model takes the inputs {self._names}, but the call has {len(ordered)}")
            inputs = dict(zip(self._names, ordered))
        arrays = {name: _to_array(value) for name, value in inputs.items()}
        engine = self._engine_for(
            [onnx.numpy_helper.from_array(arrays.pop(name), name) for name in self._settings if name in arrays]
        )
        outputs = engine.run(arrays)
        names = [declared.name for declared in self._model.graph.output]
        return base.namedtupledict("Outputs", names)(*(outputs[name] for name in names))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """`precision`, `shapes` and `target` are those of `fusible.compile`."""
        known = {name: value for name, value in options.items() if name in ("precision", "shapes", "target")}
        refuse_random_ops(model)
        if any(not opset.domain and opset.version < _OLDEST_OPSET for opset in model.opset_import):
            with contextlib.suppress(RuntimeError):  # Then fusible says what it cannot read.
                model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
        return PreparedModel(model, device, known)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """`opset_version` is by default the newest that onnx has."""
        arrays = dict(zip(filter(None, node.input), map(_to_array, inputs)))
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", options.get("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            cls.run_node(onnx.helper.make_node("Identity", ["x"], ["y"]), [np.float32(0)], device, opset_version=13)
        except fusible.Error:
            return False
        return True


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
