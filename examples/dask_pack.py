"""Pack every checkpoint of a folder on a local Dask cluster: python dask_pack.py SOURCES OUTPUTS"""

import sys
from pathlib import Path

from dask.distributed import Client

import mkldnn_py as mk


def pack_one(source: Path, outputs: Path) -> str:
    try:
        report = mk.pack(source, outputs / f"{source.name}.packed.safetensors")
    except mk.SourceError as error:
        return f"skipped {error}"
    return f"{source.name}: {len(report.packed)} weights packed"


def main(sources: Path, outputs: Path) -> None:
    outputs.mkdir(parents=True, exist_ok=True)
    # Layouts are the workers' own. On a mixed cluster, give mk.pack a plan.
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        print(*client.gather(client.map(pack_one, sorted(sources.iterdir()), outputs=outputs)), sep="\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
