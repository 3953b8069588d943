"""Measure mkldnn_py beside its peers, and print a Markdown table."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import blocks
import charts
import conversions
import decoders
import files
import many_cores
import models
import narrow
import networks
import ops
import real_files
import running
import serving
import sharing
import single_kernels
import traffic
from harness import Row

import mkldnn_py as mk

GROUPS = {
    group.__name__: group
    for group in (
        traffic.traffic,
        real_files.real_files,
        networks.networks,
        ops.ops,
        narrow.narrow,
        blocks.blocks,
        decoders.decoders,
        conversions.packing,
        conversions.families,
        serving.serving,
        sharing.sharing,
        many_cores.many_cores,
        running.layers,
        single_kernels.kernels,
        files.streaming,
        models.drop_in,
        models.sequences,
        models.loading,
        models.compiling,
    )
}


def cpu() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else 'Unknown CPU'} ({mk.info()['isa']}), {mk.get_num_threads()} threads"


def machine() -> str:
    script = "import torch; print(torch.__version__, torch.get_num_threads(), torch.__config__.show())"
    version, threads, config = subprocess.check_output([sys.executable, "-c", script], text=True).split(" ", 2)
    theirs, ours = re.search(r"(?:MKL-DNN|oneDNN) v(\S+)", config), mk.info()
    if ours["threads"] != int(threads):
        sys.exit(f"torch would use {threads} threads and we {ours['threads']}: set OMP_NUM_THREADS")
    return (
        f"{cpu()}; mkldnn_py with {ours['onednn_origin']} oneDNN {ours['onednn']}; "
        f"torch {version} with oneDNN {theirs[1] if theirs else 'unknown'}."
    )


def amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-4 else (value * 1e6, "µs")
    return f"{value:.3g} {unit}" if value < 999 else f"{value:.0f} {unit}"


def line(row: Row) -> str:
    target = "" if row.target is None else f"{row.target:.3g}x" + ("" if row.ratio >= row.target else " (missed)")
    cells = (row.work, row.peer, amount(row.ours, row.unit), amount(row.theirs, row.unit), f"{row.ratio:.2f}x", target)
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--chart", type=Path, help="also draw the ratios beside their targets, as SVG")
    parser.add_argument("--engines-chart", type=Path, help="also draw the networks beside each engine, as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"unknown groups: {', '.join(unknown)}")
    print(machine(), "", "| Work | Peer | Ours | Peer's | Ratio | Target |", "|---|---|--:|--:|--:|---|", sep="\n")
    rows = []
    for name in arguments.groups or GROUPS:
        for row in GROUPS[name]():
            print(line(row), flush=True)
            rows.append(row)
            if arguments.chart:
                arguments.chart.write_text(charts.beside_targets(rows))
            if arguments.engines_chart:
                arguments.engines_chart.write_text(charts.beside_engines(rows, cpu()))


if __name__ == "__main__":
    main()
