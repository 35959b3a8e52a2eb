"""Seeded random graphs of layout, elementwise, product and recurrent ops, through every pass, against the reference."""

import math
import random

import numpy as np
import pytest
from onnx import helper

import fusible
from models import STRICT_TOLERANCE, assert_close, make_model, normal, run_onnxruntime, save

# A size is a tuple of what it is in each call.
CALLS = 3
BATCH, STEPS = (2, 1, 5), (3, 4, 1)
MOST_ELEMENTS = 5000


def static(size):
    return (size,) * CALLS


def is_static(size):
    return size == static(size[0])


def product(sizes):
    return tuple(math.prod(size[call] for size in sizes) for call in range(CALLS))


class RandomGraph:
    """Each `add_` method puts a few nodes after the value `x`, if that suits it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes, self.constants = [], {}
        batch, steps = (BATCH, STEPS) if seed % 3 else (static(2), static(3))
        self.inputs = {"a": [batch, steps, static(6)], "b": [steps, batch, static(4)]}
        self.shapes = dict(self.inputs)
        self.shapes[self.constant(normal(4, 6))] = [static(4), static(6)]
        additions = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(self.random.randint(2, 18)):
            x = self.random.choice(list(self.shapes)[-3:] if self.random.random() < 0.8 else list(self.shapes))
            if max(product(self.shapes[x])) <= MOST_ELEMENTS and len(self.shapes[x]) <= 6:
                self.random.choice(additions)(x, list(self.shapes[x]), self.random.randrange(len(self.shapes[x])))

    def model(self):
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name in list(self.shapes)[1:] if name not in read or self.random.random() < 0.1]
        names = {BATCH: "batch", STEPS: "steps"}
        axes = {name: [names.get(size, size[0]) for size in shape] for name, shape in self.inputs.items()}
        return make_model(self.nodes, self.call(0), outputs or ["a"], constants=self.constants, axes=axes)

    def call(self, call):
        return {name: normal(*(size[call] for size in shape)) for name, shape in self.inputs.items()}

    def constant(self, value):
        name = f"constant{len(self.constants)}"
        self.constants[name] = value
        return name

    def node(self, op, inputs, shape=None, **attributes):
        """Only a value whose shape is given is built on."""
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        if shape is not None:
            self.shapes[name] = shape
        return name

    def pick(self, suits):
        return self.random.choice([name for name, shape in self.shapes.items() if suits(shape)])

    def sizes(self, x, axes):
        return self.node("Gather", [self.node("Shape", [x]), self.constant(np.int64(axes))])

    def add_transpose(self, x, shape, _):
        perm = self.random.sample(range(len(shape)), len(shape))
        self.node("Transpose", [x], [shape[axis] for axis in perm], perm=perm)

    def add_reshape_to_shuffled_sizes(self, x, shape, _):
        perm = self.random.sample(range(len(shape)), len(shape))
        self.node("Reshape", [x, self.sizes(x, perm)], [shape[axis] for axis in perm])

    def add_merge(self, x, shape, axis):
        after = self.sizes(x, range(axis + 2, len(shape)))
        sizes = self.node("Concat", [self.constant([0] * axis + [-1]), after], axis=0)
        shape[axis : axis + 2] = [product(shape[axis : axis + 2])]
        self.node("Reshape", [x, sizes], shape)

    def add_split_of_axis(self, x, shape, axis):
        factor = self.random.choice([n for n in (1, 2, 3) if math.gcd(*shape[axis]) % n == 0])
        order = self.random.choice([1, -1])
        after = self.sizes(x, range(axis + 1, len(shape)))
        sizes = self.node("Concat", [self.constant([0] * axis + [factor, -1][::order]), after], axis=0)
        shape[axis : axis + 1] = [static(factor), tuple(size // factor for size in shape[axis])][::order]
        self.node("Reshape", [x, sizes], shape)

    def add_slice(self, x, shape, axis):
        cut = self.random.choice([(1, 999, 1), (0, -1, 1), (0, 2, 1), (-2, 999, 1), (0, 999, 2), (-1, -999, -1)])
        shape[axis] = tuple(len(range(size)[slice(*cut)]) for size in shape[axis])
        if min(shape[axis]) > 0:
            self.node("Slice", [x, *(self.constant([n]) for n in (cut[0], cut[1], axis, cut[2]))], shape)

    def add_expand(self, x, shape, axis):
        shape.insert(axis, self.inputs["a"][0])
        after = self.constant([1] * (len(shape) - axis - 1))
        sizes = self.node("Concat", [self.sizes("a", [0]), after], axis=0)
        self.node("Expand", [self.node("Unsqueeze", [x, self.constant([axis])]), sizes], shape)

    def add_concat(self, x, shape, axis):
        def fits(other):
            return len(other) == len(shape) and other[:axis] + other[axis + 1 :] == shape[:axis] + shape[axis + 1 :]

        parts = [self.pick(fits), self.node("Neg", [x]), x][: self.random.randint(2, 3)]
        self.random.shuffle(parts)
        shape[axis] = tuple(map(sum, zip(*(self.shapes.get(part, shape)[axis] for part in parts))))
        self.node("Concat", parts, shape, axis=axis)

    def add_gather(self, x, shape, axis):
        least = min(shape[axis])
        indices = [self.random.randrange(-least, least) for _ in range(self.random.randint(1, 4))]
        shape[axis] = static(len(indices))
        self.node("Gather", [x, self.constant(indices)], shape, axis=axis)

    def add_function(self, x, shape, _):
        self.node(self.random.choice(["Tanh", "Relu", "Sigmoid", "Identity"]), [x], shape)

    def add_binary(self, x, shape, _):
        other = self.pick(lambda other: other == shape[-len(other) :])
        self.node(self.random.choice(["Add", "Mul", "Max"]), self.random.sample([x, other], 2), shape)

    def add_bias(self, x, shape, _):
        bias = normal(*(size[0] if is_static(size) else 1 for size in shape))
        self.node("Add", [x, self.constant(self.random.choice([bias, np.float32(0), np.float32(0.5)]))], shape)

    def add_linear(self, x, shape, _):
        if is_static(shape[-1]):
            depth, width = shape[-1][0], self.random.choice([1, 4, 6, 9])
            self.node("MatMul", [x, self.constant(normal(depth, width) / depth**0.5)], [*shape[:-1], static(width)])

    def add_batched_product(self, x, shape, _):
        if len(shape) > 1 and max(shape[-2]) < 50:
            other = self.pick(
                lambda other: len(other) == len(shape) and other[:-2] + other[-1:] == shape[:-2] + shape[-1:]
            )
            turned = self.node("Transpose", [other], perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
            self.node("Tanh", [self.node("MatMul", [x, turned])], [*shape[:-1], self.shapes[other][-2]])

    def add_recurrence(self, x, shape, _):
        if len(shape) == 3 and is_static(shape[2]):
            weights = [self.constant(normal(2, 9, size) / size**0.5) for size in (shape[2][0], 3)]
            result = [shape[0], static(2), shape[1], static(3)]
            self.node("GRU", [x, *weights], result, hidden_size=3, direction="bidirectional")


class RandomGraphWithRows(RandomGraph):
    """Also has what becomes a row program or an attention."""

    def add_reduction(self, x, shape, _):
        axes = self.random.sample(range(len(shape)), self.random.randint(1, min(2, len(shape))))
        op = self.random.choice(["ReduceMean", "ReduceMax", "ReduceMin"])
        keeps = len(axes) == len(shape) or self.random.random() < 0.7
        result = [static(1) if axis in axes else size for axis, size in enumerate(shape) if keeps or axis not in axes]
        reduced = self.node(op, [x, self.constant(axes)], result, keepdims=int(keeps))
        if keeps and self.random.random() < 0.7:
            other = self.pick(lambda other: other == shape)
            self.node("Add", [other, self.node("Tanh", [reduced])], shape)

    def add_softmax(self, x, shape, axis):
        self.node("Softmax", [x], shape, axis=axis)

    def add_attention(self, x, shape, _):
        if len(shape) > 1 and max(shape[-2]) < 50:
            k = self.pick(lambda other: len(other) == len(shape) and other[:-2] + other[-1:] == shape[:-2] + shape[-1:])
            v = self.pick(lambda other: other[:-1] == self.shapes[k][:-1])
            turned = self.node("Transpose", [k], perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
            square = [*shape[:-1], self.shapes[k][-2]]
            scores = self.node("Tanh", [self.node("MatMul", [x, turned])], square)
            scores = self.node("Add", [scores, self.pick(lambda other: other == square[-len(other) :])])
            self.node("MatMul", [self.node("Softmax", [scores]), v], [*shape[:-1], self.shapes[v][-1]])


@pytest.mark.parametrize("seed", range(300))
@pytest.mark.parametrize("kind", [RandomGraph, RandomGraphWithRows])
def test_random_graph(tmp_path, device, kind, seed):
    if device != "cpu" and seed >= 12:
        pytest.skip("a GPU compiles each graph's kernels, so it runs only a few")
    graph = kind(seed)
    model = graph.model()
    path = save(model, tmp_path)
    engine = fusible.compile(path, device=device)
    for inputs in map(graph.call, range(CALLS)):
        expected = fusible.reference(path, inputs)
        assert_close(expected, run_onnxruntime(model, inputs), 100 * STRICT_TOLERANCE)
        assert_close(engine.run(inputs), expected, 10 * STRICT_TOLERANCE if device == "cpu" else 1e-2)
