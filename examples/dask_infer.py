"""Run a network on every .npy file of a folder, on a local Dask cluster: python dask_infer.py NETWORK INPUTS OUTPUTS"""

import sys
from pathlib import Path

import numpy as np
from dask.distributed import Client

import mkldnn_py as mk


def infer(source: Path, network: mk.Network, outputs: Path) -> None:
    np.save(outputs / source.name, network(np.load(source)))


def main(path: Path, inputs: Path, outputs: Path) -> None:
    outputs.mkdir(parents=True, exist_ok=True)
    with Client(host="127.0.0.1", dashboard_address=None) as client:
        network = client.scatter(mk.Network(path), broadcast=True)  # each worker opens the file once
        client.gather(client.map(infer, sorted(inputs.glob("*.npy")), network=network, outputs=outputs))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
