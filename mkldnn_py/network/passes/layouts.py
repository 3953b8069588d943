"""Choose the layout of the activations between convolutions, by a fixed rule."""

import os

from mkldnn_py.network.passes.rewriting import Wiring


def block_for(wiring: Wiring) -> int:
    """Return the block of channels that convolutions are to use, or 0 for channels-last."""
    return int(os.environ.get("BLOCK", 0))
