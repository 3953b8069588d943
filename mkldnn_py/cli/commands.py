"""The subcommands, and the one place that turns errors into a line and an exit status."""

import io
import json
import re
import signal
import sys
from typing import Annotated, Any, NoReturn

import typer

from mkldnn_py import checkpoints, compiling, settings
from mkldnn_py.artifact import load
from mkldnn_py.checkpoints import inspection, outputs, plan_file
from mkldnn_py.cli import _signals, arrays, display, drawing
from mkldnn_py.compiler.compiling import verify as verify_file
from mkldnn_py.errors import ArgumentError, Error
from mkldnn_py.network import Network
from mkldnn_py.onnxruntime.cache import SessionCache, location
from mkldnn_py.values.text import abridged, printable

_STANDARD_OUTPUT = "-"

app = typer.Typer(
    add_completion=False,
    help="Compile and run networks, and pack weights for oneDNN.",
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Source = Annotated[
    str, typer.Argument(metavar="SOURCE", help="A checkpoint, a model folder, an artifact or hf://owner/name[/file].")
]
DType = Annotated[str | None, typer.Option(metavar="TYPE", help="Store packed weights as f32, bf16, f16 or s8.")]
ReduceRange = Annotated[bool, typer.Option("--reduce-range", help="Use 7 bits for s8, which is fast on every CPU.")]
Include = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Pack only the names that match.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Leave the names that match dense.")]
Linear = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Pack the 2-D weights that match.")]
Conv1d = Annotated[
    list[str] | None, typer.Option("--conv1d", metavar="PATTERN", help="Pack the 3-D weights that match.")
]
Isa = Annotated[str | None, typer.Option(metavar="NAME", help="Choose layouts for a lower instruction set.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Choose layouts for this many threads.")]
InputShape = Annotated[
    list[str] | None, typer.Option(metavar="[NAME=]SHAPE", help="Fill in an ONNX input, as in x=1,3,224,224.")
]
File = Annotated[str, typer.Argument(metavar="FILE", help="An artifact.")]
Output = Annotated[str, typer.Option("--output", "-o", metavar="OUT", help="The file to write.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print("mkldnn-py", settings.info()["version"])
        raise typer.Exit


@app.callback()
def _general_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def pack(
    source: Source,
    output: Output,
    dtype: DType = None,
    plan: Annotated[str | None, typer.Option(metavar="FILE", help="Write exactly this plan's layouts.")] = None,
    reduce_range: ReduceRange = False,
    include: Include = None,
    exclude: Exclude = None,
    linear: Linear = None,
    conv1d: Conv1d = None,
    isa: Isa = None,
    threads: Threads = None,
    input_shape: InputShape = None,
) -> None:
    """Pack a checkpoint into an artifact."""
    _require_file(output)
    options = _options(dtype, reduce_range, include, exclude, linear, conv1d, isa, threads, input_shape)
    with display.progress_bar("Packing") as progress:
        report = checkpoints.pack(source, output, plan=plan, progress=progress, **options)
    print(display.packed(inspection.describe(load(output)), report))


@app.command()
def plan(
    source: Source,
    output: Output,
    dtype: DType = None,
    reduce_range: ReduceRange = False,
    include: Include = None,
    exclude: Exclude = None,
    linear: Linear = None,
    conv1d: Conv1d = None,
    isa: Isa = None,
    threads: Threads = None,
    input_shape: InputShape = None,
) -> None:
    """Write an editable plan with this machine's layouts. SOURCE may itself be a plan, and OUT may be -."""
    options = _options(dtype, reduce_range, include, exclude, linear, conv1d, isa, threads, input_shape)
    if output == _STANDARD_OUTPUT:
        print(plan_file.to_text(checkpoints.plan(source, **options)), end="")
    else:
        print(display.planned(checkpoints.plan(source, output, **options)))


def _require_file(output: str) -> None:
    if output == _STANDARD_OUTPUT:
        raise ArgumentError("this cannot be written to standard output; name a file, or ./- for one of that name")


def _options(*values: Any) -> dict[str, Any]:
    names = ("dtype", "reduce_range", "include", "exclude", "linear", "conv1d", "isa", "threads", "input_shapes")
    options = dict(zip(names, values, strict=True))
    return {**options, "input_shapes": _shapes(options["input_shapes"])}


def _shapes(texts: list[str] | None) -> Any:
    shapes = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        if not re.fullmatch(r"[\[(]?\s*\d{1,15}(\s*[,xX]\s*\d{1,15})*\s*[\])]?", sizes):
            raise ArgumentError(f"--input-shape takes NAME=1,3,224,224, or the sizes alone, not {text!r}")
        shapes[name] = [int(size) for size in re.findall(r"\d+", sizes)]
    return shapes[""] if list(shapes) == [""] else shapes or None


@app.command("compile")
def compile_network(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="An ONNX model, a model's folder, hf://owner/name[/file] or a compiled file."
        ),
    ],
    output: Output,
    input_shape: InputShape = None,
    dtype: Annotated[str | None, typer.Option(metavar="TYPE", help="Make the float layers bf16, s8 or s4.")] = None,
    calibration: Annotated[str | None, typer.Option(metavar="FILE", help="An .npz file of samples.")] = None,
    keep_float: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Do not narrow these layers.")] = None,
    reduce_range: ReduceRange = False,
    winograd: Annotated[bool, typer.Option(help="Store 3x3 weights transformed, where that is faster.")] = True,
    zero_padding: Annotated[
        bool, typer.Option("--zero-padding", help="Give zeros at masked positions, and skip them.")
    ] = False,
    isa: Annotated[str | None, typer.Option(metavar="NAME", help="Name this instruction set in the label.")] = None,
) -> None:
    """Compile a model into one file that runs by itself."""
    _require_file(output)
    options: dict[str, Any] = {"dtype": dtype, "calibration": calibration, "reduce_range": reduce_range, "isa": isa}
    options |= {"keep_float": keep_float or (), "zero_padding": zero_padding}
    with display.stages(), display.progress_bar("Compiling") as progress:
        report = compiling.compile_network(
            source, output, input_shapes=_shapes(input_shape), winograd=winograd, progress=progress, **options
        )
    print(report)


@app.command()
def run(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A compiled network.")],
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="[NAME=]FILE", help="A .npy or .npz file.")
    ] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="OUT", help="An .npz file to write.")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Show each step and its time.")] = False,
) -> None:
    """Run a compiled network."""
    if output is not None:
        _require_file(output)
        outputs.protect(output, [file, *(arrays.split(option)[1] for option in inputs or ())])
    network = Network(file)
    positional, named = arrays.read(inputs or ())
    values = network(*positional, **named)
    names = [port.name for port in network.outputs]
    results = dict(zip(names, values if isinstance(values, tuple) else [values], strict=True))
    if output is not None:
        arrays.write(output, results)
    if profile:
        print(network.profile(*positional, **named), end="\n\n")
    print(display.results(results))


@app.command()
def unpack(file: File, output: Output) -> None:
    """Write an artifact as plain safetensors."""
    _require_file(output)
    checkpoints.unpack(file, output)
    print(printable(f"wrote {output}"))


@app.command()
def inspect(
    file: File,
    as_json: Json = False,
    tensor: Annotated[str | None, typer.Option(metavar="NAME", help="Draw how this tensor is blocked.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Fail if this machine would repack any weight.")] = False,
) -> None:
    """Show what an artifact holds, and whether this machine runs it as stored."""
    artifact = load(file)
    if tensor is not None and tensor not in artifact:
        raise ArgumentError(f"{file}: it has no tensor {tensor!r}; list them with mkldnn-py inspect")
    description = inspection.describe(artifact, None if tensor is None else [tensor], fit=True)
    print(json.dumps(description, indent=2) if as_json else display.inspected(description))
    if not as_json and tensor is not None and (known := inspection.record_of(artifact, tensor)) is not None:
        print(f"\n{drawing.draw(known)}")
    repacked = {name: row for name, row in description["tensors"].items() if row.get("runs_as_stored") is False}
    if check and repacked:
        name, row = next(iter(repacked.items()))
        _fail(abridged(f"{file}: this machine would repack {len(repacked)} of its weights; {name}: {row['reason']}"), 1)


@app.command()
def verify(
    file: File,
    against: Annotated[str | None, typer.Option(metavar="SOURCE", help="Compare every value with this.")] = None,
) -> None:
    """Check an artifact's checksums."""
    count = verify_file(file, against)
    print(printable(f"{file}: {count} tensors are intact" + (f" and match {against}" if against else "")))


@app.command()
def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete them all.")] = False) -> None:
    """List the models that mkldnn_py.onnxruntime has compiled."""
    sessions = SessionCache(location())
    if clear:
        sessions.trim(0)
    print(display.cache(sessions))


@app.command()
def info(as_json: Json = False) -> None:
    """Show the versions, instruction set and threads in use."""
    found = settings.info()
    print(json.dumps(found, indent=2) if as_json else "\n".join(f"{key}: {value}" for key, value in found.items()))


def main() -> NoReturn:
    """Run the command."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, so that nothing is left behind
    _signals.exit_soon_after_sigterm()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that its encoding lacks
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="mkldnn-py", standalone_mode=False))
    except OSError as error:
        _fail(abridged(f"{error.filename}: {error.strerror}" if error.filename else str(error)), 1)
    except (Error, MemoryError) as error:
        _fail(str(error) or "out of memory", 1)
    except Exception as error:
        if not hasattr(error, "format_message"):  # the class of usage errors moves between typer's versions
            raise
        _fail(f"{abridged(error.format_message())} See mkldnn-py --help.", 2)


def _fail(message: str, status: int) -> NoReturn:
    print("mkldnn-py: error:", printable(" ".join(message.splitlines())), file=sys.stderr)
    sys.exit(status)
