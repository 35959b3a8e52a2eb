"""Ray Serve and Ray Data, on a real cluster of two nodes that talks only to itself."""

import json
import os
import signal
import socket
import sys
import tempfile
import urllib.error
import urllib.request
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import fusible
from samples import OUTPUTS, sequences

# A replica of Ray Serve listens on every interface, whatever the settings say. So there must be none but loopback.
HAS_ROUTES = len(Path("/proc/net/route").read_text().splitlines()) > 1
pytestmark = [
    pytest.mark.skipif(HAS_ROUTES, reason="needs a network of its own: run tests/cluster.sh"),
    pytest.mark.skipif(not find_spec("ray"), reason="needs the extra fusible[ray]"),
]

LOOPBACK = "127.0.0.1"
PATIENCE_S = 300


@pytest.fixture(scope="module")
def ray():
    """Each node has one CPU, so two workers are on different nodes."""
    assert "ray" not in sys.modules, "Ray reads its settings when it is imported"
    # The folder's path is short, as those of sockets must be.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # It means loopback only, on Linux too.
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Even so, Ray reports that they are off, unless the address is no URL. And it asks the clouds' metadata servers
        # where it is, unless it finds this file.
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "nowhere")
        patch.setenv("HOME", home)
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False, node_ip_address=LOOPBACK)
            ray.init(cluster.address)
            yield ray
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def cpu_engine(lstm):
    return fusible.compile(lstm.path, device="cpu")


def post(url, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, body.encode(), PATIENCE_S) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_a_deployment_batches_requests_on_both_nodes(ray, cpu_engine, lstm):
    from ray import serve

    from fusible.ray import application

    class Witness(fusible.Engine):
        """Logs the node and the size of each batch."""

        def run(self, inputs):
            with open(log, "a") as file:
                print(ray.get_runtime_context().get_node_id(), len(inputs["input"]), file=file)
            return super().run(inputs)

    log = lstm.path.with_name("batches.txt")
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": LOOPBACK, "port": port})
    try:
        options = {"num_replicas": 2, "max_batch_size": 8, "batch_wait_timeout_s": 0.5}
        handle = serve.run(application(Witness(cpu_engine._native), **options))
        inputs = [sequences(1, 5 + seed % 2, seed=seed) for seed in range(48)]
        responses = [handle.run.remote({"input": x}) for x in inputs]
        bad = handle.run.remote({"input": sequences(1, 5, features=14)})
        for x, response in zip(inputs, responses):
            lstm.check_named(x, {name: np.array(y) for name, y in response.result(timeout_s=PATIENCE_S).items()})
        with pytest.raises(fusible.Error, match=r"\[1, 5, 14\]"):
            bad.result(timeout_s=PATIENCE_S)
        nodes, sizes = zip(*(line.split() for line in log.read_text().splitlines()))
        assert len(set(nodes)) == 2
        assert max(map(int, sizes)) > 1

        url, x = f"http://{LOOPBACK}:{port}/", np.ones((2, 3, 13), int)
        status, outputs = post(url, json.dumps({"input": x.tolist()}))
        assert status == 200
        lstm.check_named(x, {name: np.float32(y) for name, y in outputs.items()})
        for body in ("{", "[]", '{"input": [[1], [2, 3]]}', '{"input": [1]}'):
            status, refusal = post(url, body)
            assert (status, list(refusal)) == (400, ["error"])
    finally:
        serve.shutdown()


def test_a_job_loses_no_row_when_a_worker_is_killed(ray, cpu_engine, lstm, tmp_path):
    from fusible.ray import Predictor

    class Mortal(Predictor):
        def __call__(self, batch):
            outputs = super().__call__(batch)
            if 50 in batch["id"] and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return outputs | {"node": np.full(len(batch["id"]), ray.get_runtime_context().get_node_id())}

    killed = tmp_path / "killed"
    # The first half has one length, and so comes in dense columns.
    inputs = [sequences(1, 4 if seed < 60 else 2 + seed % 5, seed=seed) for seed in range(120)]
    dataset = ray.data.from_items([{"id": i, "input": x[0]} for i, x in enumerate(inputs)], override_num_blocks=12)
    pool = ray.data.ActorPoolStrategy(size=2)
    rows = dataset.map_batches(
        Mortal, fn_constructor_args=[cpu_engine], batch_size=5, num_cpus=1, compute=pool
    ).take_all()
    assert killed.exists()
    assert sorted(row["id"] for row in rows) == list(range(len(inputs)))
    assert len({row["node"] for row in rows}) == 2
    for row in rows:
        output, h, c = (np.array(row[name]) for name in OUTPUTS)
        lstm.check(inputs[row["id"]], (output[None], h[:, None], c[:, None]))


@pytest.mark.usefixtures("ray")
def test_a_predictor_compiles_a_file_and_takes_nested_lists(lstm):
    from fusible.ray import Predictor

    predictor, x = Predictor(lstm.path, {"device": "cpu"}), sequences(1, 3)
    column = np.empty(1, object)
    column[0] = np.fromiter(x[0], object)
    np.testing.assert_equal(predictor({"input": column})["h_out"][0], predictor({"input": x})["h_out"][0])
    with pytest.raises(fusible.Error, match=r"\['input'\] are not among the columns \['x'\]"):
        predictor({"x": x})
