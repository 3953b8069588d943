#!/usr/bin/env bash
# Install the wheel, the sdist and the git URL into new environments, and run the main job outside the checkout.
# Usage: check_dist.sh PYTHON [FOLDER_WITH_TORCH]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

job='
import numpy as np, mkldnn_py as mk
np.savez("source.npz", w=np.ones((16, 16, 3, 3), np.float32))
mk.pack("source.npz", "packed")
y = mk.Conv(mk.load("packed")["w"], stride=1, padding=0, groups=1)(np.ones((16, 9, 9), np.float32))
assert (y == 144).all() and mk.__file__.startswith(sys.prefix)
'
tag=$("$1" -c 'import sys; print("cp%d%d" % sys.version_info[:2])')
shopt -s nullglob
for source in "$root"/dist/*-"$tag"-*.whl "$root"/dist/*.tar.gz "git+file://$root"; do
    "$1" -m venv --clear env
    env/bin/pip install --quiet "$source"
    env/bin/python -c "import sys$job"
    env/bin/mkldnn-py verify packed --against source.npz
    if [ $# -gt 1 ]; then
        env/bin/python -c "import sys; sys.path.append(sys.argv[1]); import torch$job" "$2"
    fi
    echo "works: $source"
done
