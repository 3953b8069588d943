"""Bounds on what arguments and files may ask for. docs/limits.md explains them."""

from typing import Final

RANK: Final = 12
BLOCKS: Final = 12
TENSOR_BYTES: Final = 2**56
# Padding may grow a tensor to PADDING_FACTOR times its size plus PADDING_ALLOWANCE elements.
PADDING_FACTOR: Final = 256
PADDING_ALLOWANCE: Final = 2**22
# oneDNN's kernels do much of their index arithmetic in 32 bits.
GEOMETRY: Final = 2**20
KERNEL_SIZE: Final = 2**14  # beyond this, oneDNN can take minutes to choose a kernel
TRANSPOSED_SPAN: Final = 2**16  # where faults.SLOW_CHOICE is present
SAMPLE_BYTES: Final = 2**31 - 1
KERNEL_ELEMENTS: Final = 2**31 - 1
THREADS: Final = 1024

HEADER_BYTES: Final = 100_000_000  # as in the safetensors library
NESTING: Final = 32
TENSORS: Final = 100_000
JSON_TOKENS: Final = 160 * TENSORS  # brackets, commas and strings
HEADER_TOKENS: Final = 24 * TENSORS
PICKLED_CLASSES: Final = 256
# A checkpoint's tensors may take DESCRIBED_FACTOR times the bytes of its files, plus DESCRIBED_ALLOWANCE.
DESCRIBED_FACTOR: Final = 64
DESCRIBED_ALLOWANCE: Final = 256 << 20

NODES: Final = 200_000
PORTS: Final = 4096  # inputs of a network, and outputs
SETTING_ELEMENTS: Final = 64  # of an input whose values may decide shapes
FOLDED_VALUE_BYTES: Final = 16 << 20  # that folding may add for one node
FOLDED_BYTES: Final = 256 << 20  # and for all
FOLDED_WINDOWS: Final = 2**30  # the elements of a window op's input times those of its result
RESIZED: Final = 2**24  # positions along an axis, each of which has a row in a table
LOOP_STEPS: Final = 1_000_000  # of all loops in one call
DEFAULT_ELEMENTS: Final = 4096  # of an input that has a default; a larger one is a constant
STORED_PROGRAM_NUMBERS: Final = 4_000_000  # a longer program is made when its file is opened
PROGRAMS: Final = 64  # that one network keeps
PROGRAM_BYTES: Final = 64 << 20  # about what their own constants may take
