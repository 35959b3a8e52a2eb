"""What a call changes in its module or its arguments is kept up or refused, and never silently dropped."""

from collections import UserDict, deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import fusible
from modules import Function, assert_same


class Keeping(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.last, self.count, self.cache = step, None, 0, SimpleNamespace(rows=[])
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.step(self, x)


def sums(self, x):
    self.total = self.total + x
    return self.total * 2


def counts(self, x):
    self.count += 1
    return x * self.count


def keeps_the_first(self, x):
    self.last = x if self.last is None else self.last
    return x - self.last


def appends(self, x):
    self.cache.rows.append(x)
    return torch.stack(self.cache.rows).mean(0)


def caches_and_records(self, x):
    if not self.cache.rows:
        self.cache.rows.append(torch.arange(3).type_as(x))
    self.last, self.count = x.exp(), self.count + 1
    return self.last + self.cache.rows[0]


@pytest.mark.parametrize(
    ("step", "name"), [(sums, "total"), (counts, "count"), (keeps_the_first, "last"), (appends, "cache.rows.0")]
)
def test_a_state_in_the_module_is_refused_by_name(step, name):
    with pytest.raises(fusible.Error, match=rf"keeps a state in \['{name}'\]"):
        fusible.compile(Keeping(step), torch.randn(3), device="cpu")


def test_a_cache_or_a_record_is_no_state_and_the_module_stays_as_it_was():
    module, x = Keeping(caches_and_records), torch.randn(3)
    engine = fusible.compile(module, x, device="cpu")
    assert (module.last, module.count, module.cache.rows) == (None, 0, [])
    assert_same(engine(x * 2), module(x * 2))


def advance(x, cache):
    cache.total = cache.total + x
    return cache.total * 2, cache


def test_a_cache_that_is_returned_is_also_advanced_in_place():
    x, cache = torch.randn(3), SimpleNamespace(total=torch.zeros(3))
    engine = fusible.compile(Function(advance), (x, cache), device="cpu")
    assert_same([engine(x, cache)[0] for _ in range(2)], [x * 2, x * 4])
    with pytest.raises(fusible.Error, match=r"stores a tensor in its argument 'args\.1'"):
        fusible.compile(Function(lambda x, cache: advance(x, cache)[1].total), (x, cache), device="cpu")


def test_an_argument_that_was_edited_since_the_trace_is_refused():
    x, settings, gains = torch.randn(3), SimpleNamespace(scale=2), np.ones(3, np.float32)
    module = Function(lambda x, settings, gains: x * settings.scale * torch.from_numpy(gains))
    engine = fusible.compile(module, (x, settings, gains), device="cpu")
    assert_same(engine(x, SimpleNamespace(scale=2), gains.copy()), x * 2)
    gains += 1
    with pytest.raises(fusible.Error, match=r"'args\.2' is"):
        engine(x, settings, gains)
    settings.scale = 2.0
    with pytest.raises(fusible.Error, match=r"'args\.1' is"):
        engine(x, settings, gains - 1)


@dataclass(slots=True)
class Slotted:
    value: torch.Tensor


def test_a_mapping_such_as_a_tokenizer_gives():
    engine = fusible.compile(Function(lambda batch: batch["ids"] + 1), (UserDict(ids=torch.zeros(3)),), device="cpu")
    assert_same(engine(UserDict(ids=torch.ones(3))), torch.full([3], 2.0))


def test_tensors_in_slots_and_queues():
    module = Function(lambda box: deque([Slotted(box.value + 1)], maxlen=4))
    engine, x = fusible.compile(module, (Slotted(torch.zeros(3)),), device="cpu"), torch.randn(3)
    result = engine(Slotted(x))
    assert result.maxlen == 4
    assert_same(result[0].value, x + 1)
