import pytest
import torch

import fusible
from modules import assert_same, on


@pytest.fixture(autouse=True)
def _inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def check(device):
    """Compiles a module for its first call, and compares each call with PyTorch's. Returns the engine."""

    def compare(module, *calls, tolerance=None, **options):
        module, calls = on(device, (module.eval(), calls))
        engine = fusible.compile(module, calls[0], device=device, **options)
        for call in calls:
            assert_same(engine(*call), module(*call), tolerance)
        return engine

    return compare
