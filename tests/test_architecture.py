import collections
import re

from support import ROOT, run_code

PACKAGE = ROOT / "mkldnn_py"
SOURCES = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd")]
# From the ground up, as docs/contributing.md draws it. A module imports from its own floor or below.
FLOORS = [
    "values errors",
    "descriptor",
    "engine",
    "onednn _conv reorder",
    "tensor",
    "attr weights quantization settings artifact",
    "layers ir",
    "checkpoints",
    "compiler",
    "network",
    "graph",
    "torch onnxruntime",
    "cli compiling __init__ __main__",
]
FLOOR = {name: index for index, names in enumerate(FLOORS) for name in names.split()}


def imports(path):
    """The dotted names that a file imports from the package."""
    text = re.sub(r"\(\n[^)]*\)", lambda names: " ".join(names[0][1:-1].split()), path.read_text())
    for module, names in re.findall(r"^\s*(?:from|c?import) mkldnn_py\.?([\w.]*)(?: import (.*))?", text, re.MULTILINE):
        yield from (f"{module}.{name}".strip(".") for name in re.findall(r"(?:^|, )(\w+)", names) or [""])


def room(path):
    return path.relative_to(PACKAGE).parts[0].split(".")[0]


def test_no_import_runs_upward():
    pairs = [(path, name) for path in SOURCES for name in imports(path)]
    assert len(pairs) > 300
    assert [(path.name, name) for path, name in pairs if FLOOR[name.split(".")[0]] > FLOOR[room(path)]] == []


def test_the_two_torch_routes_do_not_know_each_other():
    for one, other in (("backend", "dropin"), ("dropin", "backend")):
        names = [name for path in (PACKAGE / "torch" / one).glob("*.py") for name in imports(path)]
        assert names
        assert [name for name in names if name.startswith(f"torch.{other}")] == []


def test_the_root_holds_only_the_doors():
    doors = "__init__ __main__ attr compiling weights quantization settings errors tensor reorder _conv descriptor"
    assert {room(path) for path in SOURCES if path.parent == PACKAGE} == set(doors.split())


def test_a_class_name_has_one_meaning():
    pattern = re.compile(r"^(?:cdef )?class _?(\w+)", re.MULTILINE)
    names = [name for path in SOURCES if path.suffix != ".pxd" for name in pattern.findall(path.read_text())]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


def test_the_engine_knows_neither_python_nor_onednn_and_one_folder_knows_threads():
    files = [path for path in (PACKAGE / "engine").rglob("*") if path.suffix in (".cpp", ".h")]
    headers = {path.name: set(re.findall(r"#include <(.*)>", path.read_text())) for path in files}
    assert len(headers) > 40
    assert not any(re.search("Python|numpy|dnnl", name) for names in headers.values() for name in names)
    threaded = {path.parent.name for path in files if headers[path.name] & {"omp.h", "thread", "sched.h"}}
    assert threaded == {"threads"}


def test_running_a_network_loads_no_onednn_and_no_reader():
    code = """
        network = mk.Network(sys.argv[1])
        network(*[np.ones([n if isinstance(n, int) else 16 for n in x.shape], x.dtype) for x in network.inputs])
        mk.stats(), mk.clear_cache()
        print(open("/proc/self/maps").read(), *sys.modules)
    """
    loaded = run_code(code, ROOT / "tests/golden/networks1/dynamic.net")
    assert "engine/_program" in loaded
    assert re.findall(r"libdnnl|mkldnn_py\.(?:onednn|checkpoints|layers|ir\.onnx)| onnx\b", loaded) == []
