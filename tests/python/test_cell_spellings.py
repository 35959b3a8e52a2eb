"""Recurrences that are spelled as unrolled cells or as loops become the one step that their own op gets."""

import numpy as np
import pytest
import torch

import fusible
from models import Layer, assert_close, make_model, normal, save

BATCH, FEATURES, UNITS = 3, 13, 16


def kinds(steps):
    return [step["kind"] for step in steps]


def signatures(path, shapes=None):
    return [step["signature"] for step in fusible.explain(path, target="h100", shapes=shapes).to_dict()["steps"]]


class Unrolled(torch.nn.Module):
    def __init__(self, cell, layers=1, reverse=False, head=False, feeds_back=False):
        super().__init__()
        self.cells = torch.nn.ModuleList(
            cell(UNITS if layer or feeds_back else FEATURES, UNITS) for layer in range(layers)
        )
        self.head = torch.nn.Linear(UNITS, UNITS) if head else torch.nn.Identity()
        self.order, self.feeds_back = (reversed if reverse else iter), feeds_back

    def forward(self, x):
        states, outputs = [None] * len(self.cells), {}
        for step in self.order(range(x.shape[0])):
            value = outputs[step - 1] if self.feeds_back and step else x[step]
            for layer, cell in enumerate(self.cells):
                states[layer] = cell(value, states[layer])
                value = states[layer][0] if isinstance(cell, torch.nn.LSTMCell) else states[layer]
            outputs[step] = self.head(value)
        return torch.stack([outputs[step] for step in sorted(outputs)])


def export(module, x, folder, device, dynamic=True):
    """Checks the values, and returns the file."""
    path = folder / "cells.onnx"
    axes = {"x": {1: "batch"}} if dynamic else None
    torch.onnx.export(module.eval(), (x,), path, input_names=["x"], output_names=["y"], dynamic_axes=axes, dynamo=False)
    with torch.no_grad():
        assert_close(fusible.compile(path, device=device).run({"x": x.numpy()}), {"y": module(x).numpy()})
    return path


@pytest.mark.parametrize("op", ["LSTM", "GRU", "RNN"])
def test_an_unrolled_cell_has_the_signatures_of_its_op(tmp_path, device, op):
    x = torch.from_numpy(normal(7, BATCH, FEATURES))
    path = export(Unrolled(getattr(torch.nn, f"{op}Cell")), x, tmp_path, device)
    model = Layer(op, UNITS, attributes={"linear_before_reset": 1} if op == "GRU" else {}).model()
    del model.graph.output[1:]
    assert signatures(path, {"x": x.shape}) == signatures(save(model, tmp_path), {"x": x.shape})


@pytest.mark.parametrize("options", [{"layers": 2}, {"reverse": True}, {"head": True}], ids=str)
@pytest.mark.parametrize("cell", [torch.nn.LSTMCell, torch.nn.GRUCell])
def test_the_plan_of_unrolled_cells_does_not_grow_with_the_steps(tmp_path, device, cell, options):
    plans = []
    for steps in (6, 11):
        x = torch.from_numpy(normal(steps, BATCH, FEATURES))
        path = export(Unrolled(cell, **options), x, tmp_path, device, dynamic=False)
        plans.append(kinds(fusible.explain(path, target="cpu").to_dict()["steps"]))
    assert plans[0] == plans[1]
    assert plans[0].count("rnn") == options.get("layers", 1)


def test_a_decoder_that_feeds_its_output_back_stays_right(tmp_path, device):
    export(
        Unrolled(torch.nn.LSTMCell, head=True, feeds_back=True),
        torch.from_numpy(normal(6, BATCH, UNITS)),
        tmp_path,
        device,
    )


def test_a_module_of_cells_becomes_a_recurrence(device):
    module, x = Unrolled(torch.nn.LSTMCell).eval(), torch.from_numpy(normal(40, BATCH, FEATURES))
    engine = fusible.compile(module, (x,), device=device)
    assert_close({"y": engine(x).numpy()}, {"y": module(x).detach().numpy()})
    assert kinds(engine.plan().to_dict()["steps"]).count("rnn") == 1


# Each gives `h2` and `c2` from `e`, `h` and `c`.
CELLS = {
    "one matrix and a forget bias": """both = Concat <axis = 1> (e, h)  s = Gemm(both, W, B)
        gi, gj, gf, go = Split <axis = 1, num_outputs = 4> (s)  shifted = Add(gf, unit)
        a = Sigmoid(gi)  g = Tanh(gj)  f = Sigmoid(shifted)  o = Sigmoid(go)
        kept = Mul(c, f)  new = Mul(a, g)  c2 = Add(kept, new)  t = Tanh(c2)  h2 = Mul(t, o)""",
    "reset before the product": """xs = Gemm(e, X, B)  xz, xr, xn, unused = Split <axis = 1, num_outputs = 4> (xs)
        hz = MatMul(h, R1)  hr = MatMul(h, R2)  sz = Add(xz, hz)  sr = Add(hr, xr)  z = HardSigmoid(sz)  r = Sigmoid(sr)
        reset = Mul(r, h)  hn = MatMul(reset, R3)  sn = Add(xn, hn)  n = Tanh(sn)  rest = Sub(unit, z)
        old = Mul(z, h)  new = Mul(rest, n)  h2 = Add(old, new)  c2 = Relu(h2)""",
}
WEIGHTS = {
    "W": normal(FEATURES + UNITS, 4 * UNITS) / 5,
    "X": normal(FEATURES, 4 * UNITS) / 4,
    "B": normal(4 * UNITS),
    "unit": np.array(1, np.float32),
    "nothing": np.array(0, np.float32),
    "zero": np.array(0),
    "one": np.array(1),
    "last": np.int64([1]),
} | {f"R{i}": normal(UNITS, UNITS, seed=i) / 5 for i in (1, 2, 3)}
AXES = {"x": ["steps", "batch", FEATURES], "mask": ["steps", "batch"], "h0": ["rows", UNITS], "c0": ["rows", UNITS]}


def calls(masked=False):
    for steps, batch in [(9, 3), (1, 2)]:
        inputs = {"x": normal(steps, batch, FEATURES), "h0": normal(batch, UNITS), "c0": normal(batch, UNITS, seed=1)}
        yield inputs | ({"mask": normal(steps, batch) > -0.5} if masked else {})


@pytest.mark.parametrize("cell", CELLS)
def test_scan_over_a_cell(judge, cell):
    nodes = f"""hn, cn, y = Scan(h0, c0, x) <num_scan_inputs = 1, body = body (h, c, e) => (h2, c2, out) {{
                    {CELLS[cell]}  out = MatMul(h2, R1) }}>""".replace("hn, cn", "last_h, last_c")
    steps = judge(nodes, *calls(), outputs=["last_h", "last_c", "y"], constants=WEIGHTS, axes=AXES)
    assert (kinds(steps).count("rnn"), kinds(steps).count("control")) == (1, 0)


@pytest.mark.parametrize("masked_output", ["before", "nothing"])
def test_a_masked_loop_as_keras_has_it(judge, masked_output):
    """It counts the steps itself, tests them in the condition, and carries its last output beside the states."""
    body = f"""e = Gather(x, time)  {CELLS["one matrix and a forget bias"]}
               seen = Gather(mask, time)  column = Unsqueeze(seen, last)
               out = Where(column, h2, {masked_output})  h3 = Where(column, h2, h)  c3 = Where(column, c2, c)
               later = Add(time, one)  more = Less(later, steps)  piece = Identity(out)"""
    nodes = f"""shape = Shape(x)  steps = Gather(shape, zero)  any = Less(zero, steps)
                time_n, last_out, last_h, last_c, y = Loop(steps, any, zero, h0, h0, c0) <
                    body = body (int64 i, bool going, time, before, h, c)
                        => (more, later, out, h3, c3, piece) {{ {body} }}>"""
    steps = judge(nodes, *calls(masked=True), outputs=["last_c", "y"], constants=WEIGHTS, axes=AXES)
    assert (kinds(steps).count("rnn"), kinds(steps).count("control")) == (1, 0)


def test_a_loop_over_no_steps_keeps_its_states(tmp_path, device):
    nodes = f"""last_h, last_c = Scan(h0, c0, x) <num_scan_inputs = 1, body = body (h, c, e) => (h2, c2) {{
                    {CELLS["one matrix and a forget bias"]} }}>"""
    inputs = next(calls()) | {"x": normal(0, BATCH, FEATURES)}
    path = save(make_model(nodes, inputs, ["last_h", "last_c"], constants=WEIGHTS, axes=AXES), tmp_path)
    assert_close(fusible.compile(path, device=device).run(inputs), {"last_h": inputs["h0"], "last_c": inputs["c0"]})


class Stepwise(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        state, outputs = None, []
        for step in x.split(1):
            output, state = self.layer(step, state)
            outputs.append(output)
        return torch.cat(outputs)


@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
def test_layers_that_are_called_for_one_step_at_a_time(tmp_path, device, layer):
    x = torch.from_numpy(normal(7, BATCH, FEATURES))
    path = export(Stepwise(layer(FEATURES, UNITS, 2)), x, tmp_path, device)
    steps = fusible.explain(path, target="cpu", shapes={"x": x.shape}).to_dict()["steps"]
    assert kinds(steps) == ["gemm", "rnn"] * 2


class ScriptedLoop(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.LSTMCell(FEATURES, UNITS), torch.nn.LSTMCell(UNITS, UNITS)
        self.gates, self.units = torch.nn.Linear(FEATURES + UNITS, 2 * UNITS), UNITS


class TwoLayers(ScriptedLoop):
    def forward(self, x):
        h, c = torch.zeros(x.size(1), self.units), torch.zeros(x.size(1), self.units)
        g, d, outputs = h + 1, c - 1, [h]
        for step in range(x.size(0)):
            h, c = self.first(x[step], (h, c))
            g, d = self.second(h, (g, d))
            outputs.append(g)
        return torch.stack(outputs)


class BackwardsIntoATensor(ScriptedLoop):
    def forward(self, x):
        h, c = torch.zeros(x.size(1), self.units), torch.zeros(x.size(1), self.units)
        outputs = torch.zeros(x.size(0), x.size(1), self.units)
        for step in range(x.size(0) - 1, -1, -1):
            h, c = self.first(x[step], (h, c))
            outputs[step] = h
        return outputs


class GatesOnAnAxis(ScriptedLoop):
    def forward(self, x):
        h, outputs = torch.zeros(x.size(1), self.units), torch.zeros(0, x.size(1), self.units)
        for step in range(x.size(0)):
            gates = self.gates(torch.cat([x[step], h], 1)).view(-1, 2, self.units)
            h = gates[:, 0].sigmoid() * h + gates[:, 1].tanh()
            outputs = torch.cat([outputs, h[None]])
        return outputs


class Unbound(ScriptedLoop):
    def forward(self, x):
        h = torch.zeros(x.size(1), self.units)
        for step in x.unbind(0):
            h = (step @ self.first.weight_ih[: self.units].t() + h @ self.first.weight_hh[: self.units]).tanh()
        return h


@pytest.mark.parametrize(
    ("module", "layers"), [(Unbound, 1), (TwoLayers, 2), (BackwardsIntoATensor, 1), (GatesOnAnAxis, 1)]
)
def test_scripted_loops_over_any_number_of_steps(tmp_path, device, module, layers):
    module, path = module().eval(), tmp_path / "loop.onnx"
    options = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "steps", 1: "batch"}}}
    torch.onnx.export(torch.jit.script(module), (torch.zeros(5, BATCH, FEATURES),), path, dynamo=False, **options)
    engine = fusible.compile(path, device=device)
    for x in (normal(9, BATCH, FEATURES), normal(1, 2, FEATURES)):
        assert_close(engine.run({"x": x}), {"y": module(torch.from_numpy(x)).detach().numpy()})
    found = kinds(engine.plan({"x": x.shape}).to_dict()["steps"])
    assert (found.count("rnn"), found.count("control")) == (layers, 0)
