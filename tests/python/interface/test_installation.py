"""`fusible doctor`, and engines that travel to other processes."""

import copy
import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import fusible
from samples import assert_names, sequences


def findings_in(text):
    return {finding["part"]: finding for finding in json.loads(text)}


def test_doctor_runs_a_model_and_says_what_it_found(command, device):
    findings = findings_in(command("doctor", "--json").stdout)
    assert fusible.__version__ in findings["fusible"]["detail"]
    assert findings["cache"] == {"part": "cache", "ok": True, "detail": os.environ["FUSIBLE_CACHE_DIR"], "remedy": ""}
    assert findings["test model"]["ok"]
    if device == "cuda":
        assert all(finding["ok"] for finding in findings.values())
        assert findings["test model"]["detail"] == "ran on cuda:0"


def test_doctor_says_how_to_get_what_is_missing(tmp_path):
    """In a copy of the package without its CUDA plugin, and with a cache that everybody can write."""
    copied = shutil.copytree(Path(fusible.__file__).parent, tmp_path / "copy", ignore=shutil.ignore_patterns("*cuda*"))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    environment = os.environ | {"FUSIBLE_CACHE_DIR": str(tmp_path / "cache")}
    text = subprocess.check_output([copied / "bin/fusible", "doctor"], env=environment, text=True)
    assert_names(
        text, ["built without", "FUSIBLE_CUDA_ROOT", "other users can write", "FUSIBLE_CACHE_DIR", "ran on cpu"]
    )


def test_doctor_fails_where_no_model_runs(command):
    result = command("doctor", status=1, env=os.environ | {"FUSIBLE_NUM_THREADS": "many", "CUDA_VISIBLE_DEVICES": ""})
    assert "FUSIBLE_NUM_THREADS" in result.stdout


def test_a_pickled_engine_gives_the_same_bits_in_another_process(engine):
    program = (
        "import pickle, sys; engine, x = pickle.load(sys.stdin.buffer);"
        "pickle.dump((engine.device, engine(x)), sys.stdout.buffer)"
    )
    x = sequences(4, 9)
    results = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps((engine, x)), timeout=120)
    np.testing.assert_equal(pickle.loads(results), (engine.device, engine(x)))


def test_a_copy_has_the_same_plan(engine):
    assert copy.deepcopy(engine).plan().to_dict() == engine.plan().to_dict()


def test_a_damaged_pickle_is_refused(engine):
    whole = bytearray(pickle.dumps(engine))
    whole[len(whole) // 2] ^= 1
    with pytest.raises(fusible.Error, match="damaged"):
        pickle.loads(whole)


@dataclass
class Result:
    total: torch.Tensor
    parts: dict


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([2.0, 3.0]))

    def forward(self, x, *, pair):
        return Result(x * self.weight + pair[0], {"rest": pair[1] - x})


def test_a_modules_engine_keeps_its_calls_and_its_refitted_weights(device):
    x = torch.ones(2)
    engine = fusible.compile(Scaled(), (x,), {"pair": (x + 1, x + 2)}, device=device)
    engine.refit({"weight": torch.tensor([4.0, 5.0])})
    result = pickle.loads(pickle.dumps(engine))(x, pair=(x, 3 * x))
    assert (result.total.tolist(), result.parts["rest"].tolist()) == ([5, 6], [2, 2])
