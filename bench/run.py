"""Measure mkldnn_py beside its peers, and print a Markdown table."""

import argparse
import html
import math
import re
import subprocess
import sys
from pathlib import Path

import conversions
import files
import models
import narrow
import networks
import running
import serving
from harness import Row

import mkldnn_py as mk

GROUPS = {
    group.__name__: group
    for group in (
        networks.networks,
        narrow.narrow,
        conversions.packing,
        conversions.families,
        serving.serving,
        running.layers,
        files.streaming,
        models.drop_in,
        models.loading,
        models.compiling,
    )
}


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    script = "import torch; print(torch.__version__, torch.get_num_threads(), torch.__config__.show())"
    version, threads, config = subprocess.check_output([sys.executable, "-c", script], text=True).split(" ", 2)
    theirs, ours = re.search(r"(?:MKL-DNN|oneDNN) v(\S+)", config), mk.info()
    if ours["threads"] != int(threads):
        sys.exit(f"torch would use {threads} threads and we {ours['threads']}: set OMP_NUM_THREADS")
    return (
        f"{cpu[1] if cpu else 'Unknown CPU'} ({ours['isa']}), {threads} threads; "
        f"mkldnn_py with {ours['onednn_origin']} oneDNN {ours['onednn']}; "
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


def chart(rows: list[Row]) -> str:
    """Return an SVG with a bar for each ratio that has a target, on a log scale, and a tick at the target."""
    rows = [row for row in rows if row.target is not None]

    def x(ratio: float) -> float:
        return round(760 + 55 * math.log2(min(max(ratio, 0.4), 24)), 1)

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append(
        '<text x="8" y="16" font-weight="bold">Peer / ours, log scale. The tick is the target; red missed it.</text>'
    )
    for index, row in enumerate(rows):
        y, target = 28 + 18 * index, row.target or 1
        left, right = sorted((x(1), x(row.ratio)))
        label = html.escape(f"{row.work} / {row.peer}".replace("`", ""))
        colour = "#3572a5" if row.ratio >= target else "#c44"
        parts.append(f'<text x="680" y="{y + 11}" text-anchor="end">{label}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{right - left:.1f}" height="13" fill="{colour}"/>')
        parts.append(f'<path d="M{x(target)} {y - 1}v15" stroke="black" stroke-width="2"/>')
        parts.append(f'<text x="{max(right, x(target)) + 5}" y="{y + 11}">{row.ratio:.2f}x</text>')
    size = f'width="1070" height="{36 + 18 * len(rows)}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--chart", type=Path, help="also write an SVG chart")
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
                arguments.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
