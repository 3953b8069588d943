"""Checkpoints on the Hugging Face hub."""

import posixpath
import re
from types import ModuleType

from mkldnn_py.errors import SourceError, import_extra
from mkldnn_py.packing.checkpoint import Locate
from mkldnn_py.packing.sources import folder

SCHEME = "hf://"


class HubError(SourceError):
    """The hub could not be reached, or would not give the model."""


def download(address: str, choose: folder.Choose = folder.choose) -> tuple[str, Locate]:
    """Fetch ``hf://owner/name[@revision][/file]``. Return its local path, and a way to fetch the files beside it."""
    match = re.fullmatch(r"([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*))?", address.removeprefix(SCHEME))
    if match is None:
        raise SourceError(f"{address}: an address on the hub is hf://owner/name or hf://owner/name/file")
    hub = import_extra("huggingface_hub", "hub", f"reading {address}")
    model, revision = match[1], match[2]
    name = match[3] or choose(address, _file_names(hub, address, model, revision))

    def fetch(name: str) -> str:
        try:
            return str(hub.hf_hub_download(model, name, revision=revision))
        except Exception as error:  # its HTTP client's errors share no base
            raise HubError(f"{address}: cannot fetch {name} from the Hugging Face hub: {error}") from error

    return fetch(name), lambda other: fetch(posixpath.join(posixpath.dirname(name), folder.relative(other)))


def _file_names(hub: ModuleType, address: str, model: str, revision: str | None) -> list[str]:
    try:
        return list(hub.list_repo_files(model, revision=revision))
    except Exception as error:
        cached = [
            n for n in folder.USUAL_NAMES if isinstance(hub.try_to_load_from_cache(model, n, None, revision), str)
        ]
        if not cached:
            raise HubError(f"{address}: cannot find it on the Hugging Face hub: {error}") from error
        return cached
