"""Checkpoints on the Hugging Face hub."""

import contextlib
import os
import posixpath
from types import ModuleType
from typing import Any

from mkldnn_py.checkpoints.checkpoint import Locate
from mkldnn_py.checkpoints.sources import folder, shards
from mkldnn_py.errors import SourceError, import_extra

SCHEME = "hf://"
PROCESSOR = "preprocessor_config.json"


class HubError(SourceError):
    """The hub could not be reached, or would not give the model."""


def download(address: str, choose: folder.Choose = folder.choose) -> tuple[str, Locate]:
    """Fetch the checkpoint at an address. Return its local path, and a way to fetch the files beside it."""
    hub = import_extra("huggingface_hub", "hub", f"reading {address}")
    try:
        place = hub.parse_hf_uri(address.rstrip("/"))
    except ValueError as error:
        raise SourceError(f"{address}: an address is hf://owner/name[@revision][/file or folder]: {error}") from None
    options = {"revision": place.revision} | ({} if place.type == "model" else {"repo_type": place.type})
    name = place.path_in_repo
    if not name.lower().endswith(folder.SUFFIXES):
        names = _file_names(hub, address, place, options)
        if name not in names:
            inside = f"{name}/".lstrip("/")
            name = inside + choose(address, [each.removeprefix(inside) for each in names if each.startswith(inside)])

    def fetch(name: str) -> str:
        try:
            return str(hub.hf_hub_download(place.id, name, **options))
        except Exception as error:  # its HTTP client's errors share no base
            raise HubError(f"{address}: cannot fetch {name} from the Hugging Face hub: {error}") from error

    return fetch(name), lambda other: fetch(posixpath.join(posixpath.dirname(name), folder.relative(other)))


def download_model(address: str) -> str:
    """Fetch a PyTorch checkpoint with its shards and its configs, and return their folder."""
    path, fetch = download(address)
    fetch("config.json")
    with contextlib.suppress(HubError):  # a model for text has none
        fetch(PROCESSOR)
    if path.endswith(".index.json"):
        for shard in set(shards.weight_map(path).values()):
            fetch(shard)
    return os.path.dirname(path)


def _file_names(hub: ModuleType, address: str, place: Any, options: dict[str, Any]) -> list[str]:
    """List a repository. Without the hub, list what the cache has of the usual names."""
    try:
        return list(hub.list_repo_files(place.id, **options))
    except Exception as error:
        usual = [place.path_in_repo, *(posixpath.join(place.path_in_repo, name) for name in folder.USUAL_NAMES)]
        cached = [
            name for name in usual if name and isinstance(hub.try_to_load_from_cache(place.id, name, **options), str)
        ]
        if not cached:
            raise HubError(f"{address}: cannot find it on the Hugging Face hub: {error}") from error
        return cached
