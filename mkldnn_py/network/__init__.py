"""A whole network in one file, and what runs it. See docs/networks.md."""

from mkldnn_py.network.runner import Network

__all__ = ["Network"]
