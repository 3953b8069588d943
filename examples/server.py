"""Serve a compiled network over HTTP. docs/serving.md explains it.

    NETWORK=model.net gunicorn --pythonpath examples --workers 2 server:application

POST a JSON object with a nested list for each input, and get one with a nested list for each output.
"""

import json
import os
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

import numpy as np

import mkldnn_py as mk

MOST_BYTES = 16 << 20
network = mk.Network(os.environ["NETWORK"])  # each worker opens it, and all share its pages


def answer(body: bytes) -> tuple[str, dict[str, object]]:
    if len(body) > MOST_BYTES:
        return "413 Content Too Large", {"error": f"a request may have {MOST_BYTES} bytes"}
    try:
        results = network.run(None, json.loads(body))
    except mk.ArtifactError as error:
        return "500 Internal Server Error", {"error": str(error)}
    except (mk.Error, ValueError, RecursionError) as error:
        return "400 Bad Request", {"error": str(error)}
    if not all(np.isfinite(y).all() for y in results):
        return "422 Unprocessable Content", {"error": "a result is NaN or infinite, which JSON cannot hold"}
    return "200 OK", {port.name: y.tolist() for port, y in zip(network.outputs, results, strict=True)}


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    status, reply = answer(environ["wsgi.input"].read(MOST_BYTES + 1))
    start_response(status, [("Content-Type", "application/json")])
    return [json.dumps(reply).encode()]
