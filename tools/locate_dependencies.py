"""Tell Meson which oneDNN to use and where NumPy's headers are, as tab-separated lines."""

import ctypes.util
import os
import re
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import numpy

WHEEL = "onednn-devel-cpu-gomp"
ADVICE = f"""\
Install oneDNN 3.2 or later, built with OpenMP, in one of these ways:
  pip install {WHEEL}==2023.2.0    (x86-64; it is then bundled)
  conda install -c conda-forge 'onednn=*=omp*'
  your distribution's libdnnl-dev or onednn-devel, if it is 3.2 or later
To name an installation: pip install . -Csetup-args=-Donednn=PREFIX"""


class Unusable(Exception):
    """A prefix holds no oneDNN that we can build against."""


def wheel_prefix() -> Path | None:
    """Return the prefix of Intel's wheel, which under pip is not ``sys.prefix``."""
    try:
        files = metadata.files(WHEEL) or []
    except metadata.PackageNotFoundError:
        return None
    headers = [Path(str(file.locate())).resolve() for file in files if file.name == "dnnl_graph.h"]
    return headers[0].parents[3] if headers else None


def prefixes(choice: str) -> list[Path]:
    """Return the prefixes that `choice` allows, best first."""
    wheel = wheel_prefix()
    named = os.pathsep.join(os.getenv(name, "") for name in ("DNNLROOT", "CMAKE_PREFIX_PATH", "CONDA_PREFIX"))
    places = [*filter(None, named.split(os.pathsep)), sys.base_prefix, "/usr/local", "/usr"]
    system = [path for path in dict.fromkeys(Path(place).resolve() for place in places) if path != wheel]
    bundled = [wheel] if wheel else []
    return {"auto": system + bundled, "system": system, "bundled": bundled}.get(choice, [Path(choice).resolve()])


def examine(prefix: Path) -> tuple[str, Path]:
    """Return the version and the library of the oneDNN under `prefix`."""
    headers = prefix / "include/oneapi/dnnl"
    try:
        text = (headers / "dnnl_version.h").read_text() + (headers / "dnnl_config.h").read_text()
    except OSError:
        raise Unusable(f"{prefix}: no oneDNN headers") from None
    defined = dict(re.findall(r"^#define DNNL_(\w+) +(\w+)", text, re.MULTILINE))
    parts = [int(defined.get(f"VERSION_{part}", 0)) for part in ("MAJOR", "MINOR", "PATCH")]
    version = ".".join(map(str, parts))
    if parts < [3, 2]:
        raise Unusable(f"{prefix}: oneDNN {version} is too old")
    if defined.get("CPU_RUNTIME") != "DNNL_RUNTIME_OMP":
        raise Unusable(f"{prefix}: oneDNN {version} is not built with OpenMP")
    for folder in (f"lib/{sysconfig.get_config_var('MULTIARCH')}", "lib64", "lib"):
        if (library := prefix / folder / "libdnnl.so").is_file():  # as the linker does; the soname varies
            return version, library
    raise Unusable(f"{prefix}: headers, but no libdnnl.so")


def loads_after_numpy(library: Path) -> bool:
    """Tell whether `library` accepts the libstdc++ that NumPy and torch will have loaded."""
    script = "import ctypes, sys; [ctypes.CDLL(name) for name in sys.argv[1:]]"
    command = [sys.executable, "-c", script, ctypes.util.find_library("stdc++") or "libstdc++.so.6", str(library)]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def main(choice: str) -> None:
    reasons = []
    for prefix in prefixes(choice):
        try:
            version, library = examine(prefix)
        except Unusable as reason:
            reasons.append(str(reason))
            continue
        if not loads_after_numpy(library):
            reasons.append(f"{library} needs a newer libstdc++: put {library.parent} on LD_LIBRARY_PATH")
            if choice == "auto":
                continue
        origin = "bundled" if prefix == wheel_prefix() else "system"
        found = {"origin": origin, "version": version, "prefix": prefix, "library": library}
        for key, value in {**found, "numpy": numpy.get_include()}.items():
            print(key, value, sep="\t")
        print(*(reason for reason in reasons if "no oneDNN headers" not in reason), sep="\n", end="", file=sys.stderr)
        return
    sys.exit("\n".join(["No usable oneDNN was found.", *reasons, ADVICE]))


if __name__ == "__main__":
    main(sys.argv[1])
