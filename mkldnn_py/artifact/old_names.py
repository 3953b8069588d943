"""The one table of modules that have moved. Stored pickles name them, so each can still be imported."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each old module, and those that now hold its contents.
MOVED: dict[str, tuple[str, ...]] = {
    "dtypes": ("values.dtypes",),
    "geometry": ("values.geometry",),
    "kernels": ("values.post_op",),
    "record": ("values.record", "values.role", "values.scales"),
    "network.blueprint": ("ir.model",),
    "packing": ("checkpoints", "compiler.compiling", "compiler.network_report"),
    **{f"packing.{name}": (f"checkpoints.{name}",) for name in ("packer", "planner", "precision", "sources")},
    "packing.sources.hub": ("checkpoints.sources.hub",),
    "packing.unpacker": ("checkpoints.unpacker", "compiler.compiling"),
    "packing.compiler": ("compiler.compiling",),
    **{f"packing.{name}": (f"compiler.{name}",) for name in ("calibration", "narrowing", "network_report")},
    **{f"torch.{name}": (f"torch.dropin.{name}",) for name in ("convert", "persistence", "reports")},
    **{f"torch.{name}": (f"torch.dropin.{name}", "torch.dropin.folded_models") for name in ("copying", "modules")},
    "torch.fusion": ("torch.dropin.folded_models",),
    "torch.compiler": ("torch.backend.compiler",),
}
RENAMED = {"torch.compiler.Explanation": "BackendExplanation", "torch.reports.Report": "ConversionReport"}
_PREFIX = "mkldnn_py."


class _Forwarder:
    """Finds and loads an old module as an empty one that looks each name up in its new home."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_moved = fullname.startswith(_PREFIX) and fullname.removeprefix(_PREFIX) in MOVED
        return ModuleSpec(fullname, self, is_package=True) if is_moved else None  # type: ignore[arg-type]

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
