"""The one table of modules that have moved. Stored pickles name them, so each can still be imported."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each old module, and those that now hold its contents.
MOVED: dict[str, tuple[str, ...]] = {
    **{name: (f"values.{name}",) for name in ("casts", "dtypes", "limits", "notation", "text")},
    **{name: (f"onednn.{name}",) for name in ("_dlpack", "_graph", "_linear", "_memory", "_post_ops", "_primitive")},
    **{name: (f"onednn.{name}",) for name in ("_runtime", "cache", "inputs")},
    "geometry": ("values.geometry", "values.arguments"),
    "kernels": ("values.post_op", "onednn.problem", "onednn.layouts", "onednn.kernels"),
    "record": ("values.record", "values.role", "values.scales"),
    "strict_json": ("artifact.strict_json",),
    **{f"torch.{name}": (f"torch.dropin.{name}",) for name in ("convert", "persistence", "reports")},
    **{f"torch.{name}": (f"torch.dropin.{name}", "torch.dropin.folded_models") for name in ("copying", "modules")},
    "torch.fusion": ("torch.dropin.folded_models",),
    **{f"torch.{name}": (f"torch.backend.{name}",) for name in ("compiler", "lowering")},
}
RENAMED = {
    "_graph.Graph": "GraphHandle",
    "_graph.Partition": "PartitionHandle",
    "torch.compiler.Explanation": "BackendExplanation",
    "torch.reports.Report": "ConversionReport",
}
_PREFIX = "mkldnn_py."


class _Forwarder:
    """Finds and loads an old module as an empty one that looks each name up in its new home."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_moved = fullname.startswith(_PREFIX) and fullname.removeprefix(_PREFIX) in MOVED
        return ModuleSpec(fullname, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(_PREFIX)
        homes = [importlib.import_module(_PREFIX + home) for home in MOVED[old]]

        def look_up(name: str) -> Any:
            name = RENAMED.get(f"{old}.{name}", name)
            return getattr(next((home for home in homes if hasattr(home, name)), homes[0]), name)

        vars(module)["__getattr__"] = look_up


sys.meta_path.append(_Forwarder())
