#!/usr/bin/env bash
# Install the wheel, the sdist and the git URL into new environments, and run the main job outside the checkout.
# Usage: check_dist.sh PYTHON [FOLDER_WITH_TORCH]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

model='
import numpy as np, onnx, onnx.parser
model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
conv (float[1, 16, 9, 9] x) => (float[1, 16, 7, 7] y) { y = Conv(x, w) }""")
model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((16, 16, 3, 3), np.float32), "w"))
onnx.save(model, "model.onnx")
'
job='
import numpy as np, mkldnn_py as mk
np.savez("source.npz", w=np.ones((16, 16, 3, 3), np.float32))
mk.pack("source.npz", "packed")
y = mk.Conv(mk.load("packed")["w"], stride=1, padding=0, groups=1)(np.ones((16, 9, 9), np.float32))
assert (y == 144).all() and mk.__file__.startswith(sys.prefix)
assert (mk.Network("model.net")(np.ones((1, 16, 9, 9), np.float32)) == 144).all()
'
tag=$("$1" -c 'import sys; print("cp%d%d" % sys.version_info[:2])')
shopt -s nullglob
for source in "$root"/dist/*-"$tag"-*.whl "$root"/dist/*.tar.gz "git+file://$root"; do
    "$1" -m venv --clear env
    env/bin/pip install --quiet "$source" onnx
    env/bin/python -c "$model"
    env/bin/mkldnn-py compile model.onnx -o model.net
    env/bin/pip uninstall --quiet --yes onnx
    env/bin/python -c "import sys$job"
    env/bin/mkldnn-py verify packed --against source.npz
    if [ $# -gt 1 ]; then
        env/bin/python -c "import sys; sys.path.append(sys.argv[1]); import torch$job" "$2"
    fi
    echo "works: $source"
done
