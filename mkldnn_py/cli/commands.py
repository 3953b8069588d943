"""The subcommands, and the one place that turns errors into a line and an exit status."""

import json
import signal
import sys
from typing import Annotated, NoReturn

import typer

from mkldnn_py import packing, settings
from mkldnn_py.artifact import load
from mkldnn_py.cli import display
from mkldnn_py.errors import Error
from mkldnn_py.packing import inspection
from mkldnn_py.text import printable

app = typer.Typer(add_completion=False, help="Pack weights into oneDNN's blocked layouts.", rich_markup_mode=None)

Source = Annotated[str, typer.Argument(metavar="SOURCE", help="A safetensors file or hf://owner/name.")]
File = Annotated[str, typer.Argument(metavar="FILE", help="An artifact.")]
Output = Annotated[str, typer.Option("--output", "-o", metavar="OUT", help="The file to write.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def pack(source: Source, output: Output) -> None:
    """Pack a checkpoint into an artifact."""
    with display.progress_bar("Packing") as progress:
        packing.pack(source, output, progress=progress)
    print(display.layouts(inspection.describe(load(output)), everything=False))


@app.command()
def unpack(file: File, output: Output) -> None:
    """Write an artifact as plain safetensors."""
    packing.unpack(file, output)
    print(printable(f"wrote {output}"))


@app.command()
def inspect(file: File, as_json: Json = False) -> None:
    """Show what an artifact holds."""
    description = inspection.describe(load(file))
    if as_json:
        print(json.dumps(description, indent=2))
        return
    print("packed by:", display.pairs(description["packed_by"]))
    print(display.layouts(description, everything=True))


@app.command()
def verify(
    file: File,
    against: Annotated[str | None, typer.Option(metavar="SOURCE", help="Compare every value with this.")] = None,
) -> None:
    """Check an artifact's checksums."""
    count = packing.verify(file, against)
    print(printable(f"{file}: {count} tensors are intact" + (f" and match {against}" if against else "")))


@app.command()
def info(as_json: Json = False) -> None:
    """Show the versions, instruction set and threads in use."""
    found = settings.info()
    print(json.dumps(found, indent=2) if as_json else "\n".join(f"{key}: {value}" for key, value in found.items()))


def main() -> NoReturn:
    """Run the command."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, so that nothing is left behind
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="mkldnn-py", standalone_mode=False))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except (Error, MemoryError) as error:
        _fail(str(error) or "out of memory", 1)
    except Exception as error:
        if not hasattr(error, "format_message"):  # the class of usage errors moves between typer's versions
            raise
        _fail(f"{error.format_message()} See mkldnn-py --help.", 2)


def _fail(message: str, status: int) -> NoReturn:
    print("mkldnn-py: error:", printable(" ".join(message.splitlines())), file=sys.stderr)
    sys.exit(status)
