"""The ``mkldnn-py`` command."""

from mkldnn_py.cli.commands import main

__all__ = ["main"]
