"""An engine is called as its module is, and nothing about it is silently stale."""

import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import fusible
from modules import Function, assert_same, kinds, on, signatures

Pair = namedtuple("Pair", "first second")


@dataclass
class Result:
    logits: torch.Tensor
    extras: dict
    nothing: None = None


class Flexible(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)
        self.register_buffer("mask", torch.tensor([True, False, True]))

    def forward(self, x, pair, mask=None, *, scale=1.0):
        y = (self.linear(x + pair.first) * scale).masked_fill(self.mask, 0)
        return Result(y if mask is None else y * mask, {"same": pair.second, "rows": x.shape[0], "list": [y, y]})


@pytest.fixture(scope="module")
def flexible(device):
    module = Flexible().to(device)
    x, pair = on(device, (torch.randn(2, 4), Pair(torch.randn(4), torch.randn(5))))
    engine = fusible.compile(module, (x, pair), {"scale": 2.0}, dynamic_shapes={"x": {0: Dim("rows")}}, device=device)
    return module, engine, x, pair


def test_arguments_go_by_position_or_keyword_and_results_keep_their_structure(flexible):
    module, engine, x, pair = flexible
    for rows in (x, x[:1], x.repeat(4, 1), x.T.contiguous().T):
        right = vars(module(rows, pair, scale=2.0))
        for got in (engine(rows, pair, scale=2.0), engine(scale=2.0, mask=None, pair=pair, x=rows)):
            assert type(got) is Result
            assert_same(vars(got), right)
    assert [info.name for info in engine.inputs] == ["x", "pair.0", "pair.1"]


def test_a_call_that_differs_from_the_trace_is_refused(flexible):
    _, engine, x, pair = flexible
    for args, kwargs, message in [
        ((x, pair), {"scale": 3.0}, "'scale' is 3.0, but the engine was compiled for 2.0"),
        ((x, pair), {}, "'scale' is 1.0"),
        ((x, pair, x), {"scale": 2.0}, "'mask' is a tensor, but the engine was compiled for None"),
        ((x,), {"scale": 2.0}, "'pair' is missing"),
        ((x, pair[:1]), {"scale": 2.0}, "'pair' is a tuple with the parts"),
        ((None, pair), {"scale": 2.0}, "'x' is None"),
        ((x, pair), {"scale": 2.0, "other": 1}, "no argument 'other'"),
        ((x, pair), {"scale": 2.0, "x": x}, "one twice"),
        ((x.long(), pair), {"scale": 2.0}, "input 'x' is int64"),
        ((x[:, :3], pair), {"scale": 2.0}, r"takes \[rows, 4\]"),
    ]:
        with pytest.raises(fusible.Error, match=message):
            engine(*args, **kwargs)


def test_earlier_outputs_stay_and_weights_are_a_snapshot(device):
    module, x = on(device, (nn.Linear(4, 3), torch.randn(2, 4)))
    engine = fusible.compile(module, x, device=device)
    first, right = engine(x), module(x)
    module.weight.data.zero_()
    engine(x + 1)
    assert_same([first, engine(x)], [right, right])


def test_an_input_that_needs_gradients_gets_a_warning(flexible):
    _, engine, x, pair = flexible
    with torch.enable_grad(), pytest.warns(UserWarning, match="none flow through an engine"):
        assert not engine(x.clone().requires_grad_(), pair, scale=2.0).logits.requires_grad


def test_a_tensor_that_the_example_passes_twice_stays_two_inputs(check):
    x, y = torch.randn(2, 3)
    check(Function(lambda a, b: a - 2 * b), (x, x), (x, y))


def test_a_view_that_needs_the_strides_of_the_example(check):
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    check(Function(lambda x: x.permute(0, 2, 3, 1).view(2, -1) * 2), (x,))


def test_a_module_without_inputs_gives_tensors(check):
    check(Function(lambda layer: layer.weight * 2, layer=nn.Linear(2, 3)), ())


def test_a_refusal_by_pytorch_names_the_input():
    with pytest.raises(fusible.Error, match=r"You marked input\.size\(\)\[1\]"):
        fusible.compile(nn.Linear(4, 3), torch.randn(2, 4), dynamic_shapes=({1: Dim.DYNAMIC},))


def test_an_input_may_have_the_name_of_a_weight(device):
    module = Flexible().to(device)
    call = on(device, (torch.randn(2, 4), Pair(torch.randn(4), torch.randn(5)), torch.randn(3)))
    assert_same(fusible.compile(module, call, device=device)(*call).logits, module(*call).logits)


def test_the_engine_file_runs_without_pytorch(tmp_path):
    module, x = nn.GRU(4, 3), torch.randn(5, 2, 4)
    fusible.compile(module, (x,), device="cpu").save(tmp_path / "m.engine")
    np.savez(tmp_path / "data.npz", input=x, right=module(x)[0])
    script = (
        "import sys, numpy, fusible; data = numpy.load('data.npz'); engine = fusible.load('m.engine', device='cpu');"
        "assert abs(engine.run({'input': data['input']})['output.0'] - data['right']).max() < 1e-5;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_an_exported_program_keeps_its_keywords_and_dynamic_sizes():
    class Scaled(nn.Linear):
        def forward(self, x, *, gains, flag):
            return {"y": super().forward(x) * gains["b"] + gains["a"], "flag": flag}

    module = Scaled(4, 3)
    kwargs = {"gains": {"b": torch.randn(3), "a": torch.randn(3)}, "flag": True}
    dynamic = {"x": {0: 2 * Dim("pairs")}, "gains": {"b": None, "a": None}, "flag": None}
    program = torch.export.export(module, (torch.randn(4, 4),), kwargs, dynamic_shapes=dynamic)
    engine, x = fusible.compile(program, device="cpu"), torch.randn(10, 4)
    assert_same(engine(x, **kwargs), module(x, **kwargs))
    with pytest.raises(fusible.Error, match="relation between x_dim0"):
        engine(x[:5], **kwargs)


def test_a_size_for_which_the_module_takes_another_path_is_refused(check):
    module = Function(lambda x: x + 1 if x.shape[0] < 10 and x.shape[0] % 2 == 0 else x - 1)
    engine = check(module, (torch.randn(4),), (torch.randn(8),), dynamic_shapes=({0: Dim.DYNAMIC},))
    for size in (5, 12):
        with pytest.raises(fusible.Error, match="which the module was traced under"):
            engine(torch.randn(size))


def test_a_program_from_a_file_keeps_its_guards(tmp_path):
    module, x = Function(lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1), torch.randn(6)
    program = torch.export.export(module, (torch.randn(4),), dynamic_shapes=(({0: Dim.AUTO},),))
    torch.export.save(program, tmp_path / "m.pt2")
    engine = fusible.compile(torch.export.load(tmp_path / "m.pt2"), device="cpu")
    assert_same(engine(x), module(x))
    with pytest.raises(fusible.Error, match="which the module was traced under"):
        engine(x[:5])


def test_a_dynamic_axis_that_must_be_longer_than_one(check):
    calls = [(torch.randn(shape),) for shape in ((4, 5), (1, 3), (2, 9))]
    check(Function(lambda x: x[:, 2] + x[:, -3]), *calls, dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},))


def test_threads_may_compile_at_once():
    modules, x = [nn.GRU(3, 3) for _ in range(4)], torch.randn(2, 3)
    with ThreadPoolExecutor(len(modules)) as pool:
        engines = list(pool.map(lambda module: fusible.compile(module, x, device="cpu"), modules))
    assert_same([engine(x) for engine in engines], [module(x) for module in modules])


def test_declared_shapes_make_sizes_dynamic(check):
    shapes = {"input": {"min": (1, 4), "opt": (1, 4), "max": (8, 4)}}
    check(nn.Linear(4, 3), (torch.randn(1, 4),), (torch.randn(20, 4),), shapes=shapes)


def test_training_mode_is_refused_by_name():
    module = nn.Sequential(nn.Dropout(0.0), nn.BatchNorm1d(4), nn.Dropout(0.1), nn.LSTM(4, 4, 2, dropout=0.5))
    with pytest.raises(fusible.Error, match="batch norm in '1', dropout in '2', dropout in '3'; call eval"):
        fusible.compile(module, torch.randn(3, 4))


def test_all_unsupported_ops_are_listed():
    module = Function(lambda x, inner: inner(x.lgamma()) + x.lgamma().digamma(), inner=Function(torch.erfinv))
    with pytest.raises(fusible.Error, match=r"digamma .*erfinv \(in 'inner'\).*lgamma \(in 'forward' and 1 more\)"):
        fusible.compile(module, torch.rand(3))


@pytest.mark.parametrize(
    ("module", "inputs", "message"),
    [
        (Function(lambda x: x.add_(1) * 2), torch.ones(2), r"changes \['args.0'\] in place"),
        (Function(lambda x: x if x.sum() > 0 else -x), torch.ones(2), "torch.export cannot trace"),
        (Function(lambda x: None), torch.ones(2), "returns no tensor"),
        (nn.Linear(2, 2), None, "needs example inputs"),
        (nn.Linear(2, 2), (torch.ones(2), torch.ones(2)), "do not fit the module's forward"),
        (nn.Linear(2, 2, device="meta"), torch.ones(2, device="meta"), "meta device"),
        (Function(torch.fft.fft), torch.ones(2), "'output' is complex"),
        (Function(lambda x: torch.fft.fft(x).log().mul(2).real), torch.ones(2), "aten.log .*for complex numbers"),
        (nn.LazyLinear(2), torch.ones(2), "has no shape yet"),
        (torch.relu, torch.ones(2), "a torch.nn.Module"),
    ],
)
def test_refusals_name_their_cause(module, inputs, message):
    with pytest.raises(fusible.Error, match=message):
        fusible.compile(module, inputs)


def test_a_plan_needs_no_weights_and_names_the_layers():
    def plan_on(device):
        with torch.device(device):
            module = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 512)).half()
            return fusible.explain(module, torch.empty(8, 64).half(), target="h100")

    plan = plan_on("meta")
    assert signatures(plan) == signatures(plan_on("cpu"))
    assert kinds(plan) == ["gemm", "gemm"]
    assert set(plan.to_dict()["steps"][0]["sources"]) == {"0/linear", "1/gelu"}


@pytest.mark.gpu
def test_a_cuda_graph_captures_a_call_on_a_side_stream():
    module, x = nn.LSTM(8, 16).cuda(), torch.randn(5, 2, 8, device="cuda")
    engine, graph = fusible.compile(module, x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = engine(x)
    x.normal_()
    graph.replay()
    assert_same(got, module(x))
