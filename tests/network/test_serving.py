"""The server of docs/serving.md, with real workers."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from onnx import TensorProto, helper, numpy_helper, save
from support import ROOT

import mkldnn_py as mk

WORKERS = 3
REQUEST = {"x": [[1.0] * 32]}


def compile_product(path, factor):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 32]) for name in "xy")
    weight = numpy_helper.from_array(factor * np.eye(32, dtype="f4"), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "product", [x], [y], [weight])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path.with_suffix(".onnx"))
    mk.compile_network(path.with_suffix(".onnx"), path)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def mappers(server, path):
    """Return the workers that map this very file, and not one that it replaced."""
    found = []
    for worker in psutil.Process(server.pid).children():
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            found += [worker] if f"{path}\n" in Path(f"/proc/{worker.pid}/maps").read_text() else []
    return found


@pytest.fixture
def server(tmp_path):
    compile_product(path := tmp_path / "model.net", 2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--workers", str(WORKERS), "--bind", f"fd://{listener.fileno()}", "--pythonpath", ROOT / "examples"]
        process = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options, "--no-control-socket", "server:application"],
            cwd=tmp_path,
            env={**os.environ, "NETWORK": str(path)},
            pass_fds=[listener.fileno()],
        )

        def post(body):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=120)
            connection.request("POST", "/", json.dumps(body))
            with connection.getresponse() as response:
                return response.status, json.load(response)

        try:
            yield process, path, post
        finally:
            process.terminate()
            process.wait()


def test_workers_share_a_file_that_is_replaced_under_load(server):
    process, path, post = server
    wait_until(lambda: len(mappers(process, path)) == WORKERS)
    assert post(REQUEST) == (200, {"y": [[2.0] * 32]})
    status, reply = post({"x": [[1.0]]})
    assert status == 400 and "'x'" in reply["error"]
    assert post({"x": [[3e38] * 32]})[0] == 422  # JSON has no infinity
    done, seen = threading.Event(), set()

    def client():
        while not done.is_set():
            status, reply = post(REQUEST)
            seen.add((status, *set(reply["y"][0])))

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(client) for _ in range(2)]
        try:
            wait_until(lambda: seen)
            compile_product(path, 3)
            assert post(REQUEST)[1]["y"][0][0] == 2
            process.send_signal(signal.SIGHUP)
            wait_until(lambda: len(mappers(process, path)) == WORKERS and (200, 3) in seen)
        finally:
            done.set()
    for each in clients:
        each.result()
    assert seen == {(200, 2), (200, 3)}
