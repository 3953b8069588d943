"""Checkpoints on the Hugging Face hub."""

from mkldnn_py.errors import SourceError
from mkldnn_py.packing.checkpoint import import_extra

SCHEME = "hf://"


class HubError(SourceError):
    """The hub could not be reached, or would not give the model."""


def download(address: str) -> str:
    """Fetch ``hf://owner/name`` into the hub's cache, and return the local path."""
    hub = import_extra("huggingface_hub", "hub", f"reading {address}")
    try:
        return str(hub.hf_hub_download(address.removeprefix(SCHEME), "model.safetensors"))
    except Exception as error:  # its HTTP client's errors share no base
        raise HubError(f"{address}: cannot fetch it from the Hugging Face hub: {error}") from error
