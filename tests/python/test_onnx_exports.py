"""What PyTorch's two exporters write for recurrent models, judged by the modules themselves."""

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves

import fusible
from models import assert_close

pytestmark = pytest.mark.filterwarnings("ignore")


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 9)
        self.layers = nn.GRU(9, 12, 2, batch_first=True, bidirectional=True, dropout=0.5)
        self.head = nn.Sequential(nn.BatchNorm1d(48), nn.Linear(48, 7), nn.GELU(), nn.Linear(7, 1), nn.Sigmoid())
        self.tagger = nn.Linear(24, 5)

    def forward(self, tokens):
        y, h = self.layers(self.embedding(tokens))
        return self.head(torch.cat([y[:, -1], h[-2], h[-1]], 1)).squeeze(1), self.tagger(y.flip(1)[:, 1:])


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.LSTM(9, 20, 2)

    def forward(self, x, h, c):
        return self.layers(x, (h, c))


class Packed(nn.Module):
    def __init__(self, enforce_sorted):
        super().__init__()
        self.layers = nn.LSTM(9, 12, 2, batch_first=True, bidirectional=True)
        self.enforce_sorted = enforce_sorted

    def forward(self, x, lengths):
        y, (h, _) = self.layers(rnn.pack_padded_sequence(x, lengths, True, self.enforce_sorted))
        return rnn.pad_packed_sequence(y, True)[0], h


class LastStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.GRU(9, 6, batch_first=True)
        self.start = nn.Parameter(torch.randn(1, 1, 6))

    def forward(self, x, lengths):
        y, _ = self.layer(x, self.start.repeat(1, x.shape[0], 1))
        last = lengths - 1
        return y[torch.arange(x.shape[0]), last], y.gather(1, last.view(-1, 1, 1).expand(-1, 1, 6))


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.lower, self.upper = nn.LSTMCell(9, 6), nn.GRUCell(6, 5)

    def forward(self, x):
        lower, upper, outputs = None, None, []
        for step in x.unbind(1):
            lower = self.lower(step, lower)
            upper = self.upper(lower[0], upper)
            outputs.append(upper)
        return torch.stack(outputs, 1)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def check(tmp_path, device):
    def check_module(module, calls, axes=None, *, dynamo, **options):
        """Exports at the first of the calls. `axes` names the dynamic axes of each input."""
        path, names = tmp_path / "model.onnx", [f"input{i}" for i in range(len(calls[0]))]
        if axes:
            options |= {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": dict(zip(names, axes))}
        torch.onnx.export(module.eval(), calls[0], path, input_names=names, dynamo=dynamo, verbose=False, **options)
        engine = fusible.compile(path, device=device)
        for inputs in calls:
            outputs = engine.run({name: value.numpy() for name, value in zip(names, inputs)})
            expected = [value.detach().numpy() for value in tree_leaves(module(*inputs))]
            assert_close(outputs, dict(zip(outputs, expected, strict=True)))
        return engine

    return check_module


def kinds_of_steps(engine, shapes):
    return [step["kind"] for step in engine.plan(shapes).to_dict()["steps"]]


exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


def test_two_bidirectional_layers_with_dynamic_batch_and_time(check):
    module = nn.LSTM(293, 128, 2, batch_first=True, bidirectional=True)
    calls = [(torch.randn(batch, steps, 293),) for batch, steps in [(1, 60), (32, 60), (5, 1), (3, 201)]]
    engine = check(module, calls, [{0: "batch", 1: "time"}], dynamo=False, opset_version=14)

    short, long = (kinds_of_steps(engine, {"input0": (32, steps, 293)}) for steps in (60, 600))
    assert len(short) == len(long)
    assert short.count("rnn") == 2
    assert "copy" not in short


@exporters
@pytest.mark.parametrize(
    ("make_module", "shape"),
    [
        # The dynamo exporter leaves weights of this size for the graph to reorder.
        pytest.param(lambda: nn.LSTM(9, 70, 2, batch_first=True, bidirectional=True), (3, 4, 9), id="LSTM"),
        pytest.param(lambda: nn.GRU(9, 11, 3, bias=False), (4, 9), id="unbatched GRU"),
        pytest.param(lambda: nn.RNN(9, 6, nonlinearity="relu", bidirectional=True), (3, 2, 9), id="RNN"),
    ],
)
def test_static_shapes(check, make_module, shape, dynamo):
    check(make_module(), [(torch.randn(shape),)], dynamo=dynamo)


def test_dynamic_rnn(check):
    calls = [(torch.randn(batch, steps, 9),) for batch, steps in [(1, 4), (5, 7)]]
    check(nn.RNN(9, 11, 2, batch_first=True), calls, [{0: "batch", 1: "time"}], dynamo=False)


@pytest.mark.parametrize("opset", [9, 20])
def test_torchscript_opsets(check, opset):
    calls = [(torch.randn(steps, batch, 9),) for steps, batch in [(4, 1), (7, 5)]]
    check(nn.GRU(9, 11, 2), calls, [{0: "time", 1: "batch"}], dynamo=False, opset_version=opset)


@exporters
def test_embedding_and_heads(check, dynamo):
    # The dynamo exporter cannot keep the number of steps dynamic.
    shapes, axes = ([(3, 5), (8, 5)], {0: "batch"}) if dynamo else ([(3, 5), (8, 2)], {0: "batch", 1: "time"})
    check(Classifier(), [(torch.randint(50, shape),) for shape in shapes], [axes], dynamo=dynamo)


@exporters
def test_states_as_inputs(check, dynamo):
    calls = [(torch.randn(4, batch, 9), torch.randn(2, batch, 20), torch.randn(2, batch, 20)) for batch in (3, 1, 6)]
    check(Stream(), calls, [{1: "batch"}] * 3, dynamo=dynamo)


@pytest.mark.parametrize("enforce_sorted", [True, False])
def test_packed_sequences(check, enforce_sorted):
    batches = [[2, 4, 1], [3, 6, 3, 1, 6, 5, 2], [1]]
    batches = [sorted(lengths, reverse=True) for lengths in batches] if enforce_sorted else batches
    calls = [(torch.randn(len(lengths), max(lengths), 9), torch.tensor(lengths)) for lengths in batches]
    check(Packed(enforce_sorted), calls, [{0: "batch", 1: "time"}, {0: "batch"}], dynamo=False)


@exporters
def test_a_learned_state_and_each_sequences_last_step(check, dynamo):
    calls = [(torch.randn(len(lengths), 4, 9), torch.tensor(lengths)) for lengths in ([2, 4, 1], [3, 3, 1, 4, 2])]
    check(LastStep(), calls, [{0: "batch"}] * 2, dynamo=dynamo)


@exporters
def test_unrolled_cells(check, dynamo):
    check(Cells(), [(torch.randn(batch, 2, 9),) for batch in (3, 5)], [{0: "batch"}], dynamo=dynamo)
