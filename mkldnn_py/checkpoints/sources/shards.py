"""A checkpoint in several files, with a JSON index."""

from collections.abc import Callable

from mkldnn_py.artifact import strict_json
from mkldnn_py.checkpoints.checkpoint import Checkpoint
from mkldnn_py.checkpoints.sources.folder import relative
from mkldnn_py.errors import ArgumentError


def weight_map(path: str) -> dict[str, str]:
    """Return the file of each tensor in an index."""
    index = strict_json.load(path)
    if "tensors" in index:
        raise ArgumentError("it is a plan, which holds no weights; give it to --plan, beside the checkpoint")
    if not isinstance(where := index.get("weight_map"), dict):
        raise ArgumentError("it is JSON, but not an index of shards: it has no weight_map")
    return {name: relative(file) for name, file in where.items()}


def read(path: str, open_shard: Callable[[str], Checkpoint]) -> Checkpoint:
    """Join the shards that the index at `path` lists."""
    where = weight_map(path)
    shards = {file: open_shard(file) for file in dict.fromkeys(where.values())}
    joined = Checkpoint()
    for name, file in where.items():
        if (member := shards[file].members.get(name)) is None:
            raise ArgumentError(f"the index puts tensor {name!r} in {file}, which does not hold it")
        joined.members[name] = member._replace(identity=None if member.identity is None else (file, member.identity))
    for file, shard in shards.items():
        joined.left_out += shard.left_out
        joined.lost |= shard.lost
        for name in shard.members:
            if where.get(name) != file:
                joined.lose(f"{name} of {file}", "not in the index", name not in where)
        for key, value in shard.metadata.items():
            if joined.metadata.setdefault(key, value) != value:
                joined.left_out.append(f"metadata {key} of {file} (an earlier shard has another value)")
    return joined
