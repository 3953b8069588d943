"""``python -m mkldnn_py`` is the ``mkldnn-py`` command."""

from mkldnn_py.cli import main

if __name__ == "__main__":
    main()
