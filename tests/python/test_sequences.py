"""Lists of tensors in scripted modules, which PyTorch exports as sequences that loops and branches pass on."""

import pytest
import torch

import fusible
from models import assert_close, normal


class Filtered(torch.nn.Module):
    def forward(self, x):
        rows = []
        for row in x.unbind(0):
            if bool(row.sum() > 0):
                rows.append(row * 2)
        return torch.stack(rows)


class ReadsItsLast(torch.nn.Module):
    def forward(self, x):
        rows = [x[0]]
        for i in range(1, x.size(0)):
            rows.append(rows[-1].tanh() + x[i])
        return torch.cat(rows, 1)


class UsedTwice(torch.nn.Module):
    def forward(self, x):
        rows = []
        for i in range(x.size(0)):
            rows.append(x[i] * i)
        return torch.stack(rows, 1) + rows[-2].unsqueeze(1)


class Ragged(torch.nn.Module):
    def forward(self, x):
        parts = [x[:1]]
        for part in x.split(3):
            parts.append(part.softmax(0))
        return torch.cat(parts)


class IndexedByTheStep(torch.nn.Module):
    def forward(self, x):
        rows, total = [x[0], x[1] * 2, x[2] * 3], x[0]
        for i in range(x.size(0)):
            total = total + rows[i % 3]
        return total


class GrownInBranches(torch.nn.Module):
    def forward(self, x):
        parts = [x]
        if x.size(0) > 5:
            parts.append(x[:2] * 2)
        else:
            parts.append(x + 1)
            parts.append(x)
        return torch.cat(parts)


class Restacked(torch.nn.Module):
    def forward(self, x):
        return torch.stack(x.unbind(0), 2)


@pytest.mark.parametrize(
    "module", [Filtered, ReadsItsLast, UsedTwice, Ragged, IndexedByTheStep, GrownInBranches, Restacked]
)
def test_lists(tmp_path, device, module):
    path = tmp_path / "lists.onnx"
    options = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(torch.jit.script(module()), (torch.ones(4, 2, 3),), path, dynamo=False, **options)
    engine = fusible.compile(path, device=device)
    for x in (normal(8, 2, 3), normal(4, 2, 3) + 0.3):
        assert_close(engine.run({"x": x}), {"y": module()(torch.from_numpy(x)).numpy()}, 1e-5)
