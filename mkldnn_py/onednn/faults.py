"""The one list of oneDNN's known faults, each with the way around it and the test that holds it.

A fault of a layer's kernel needs only its row here: the kernel is then passed over wherever `strikes` holds, and the
next one is taken. The other rows name the code that goes around them.
"""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from mkldnn_py.onednn import _runtime
from mkldnn_py.values.dtypes import DataType
from mkldnn_py.values.post_op import SUM

if TYPE_CHECKING:
    from mkldnn_py.onednn.problem import Problem

Version = tuple[int, int]
_EVER: tuple[Version, Version] = ((3, 0), (99, 0))
_AVX512 = "avx512.*|avx10.*"


class Fault(NamedTuple):
    """One fault. A version that it was not looked for in counts as having it."""

    symptom: str
    test: str
    versions: tuple[Version, Version] = _EVER  # from the first, up to but not including the second
    isa: str = ".*"
    kernels: str = ".*"  # a pattern that is searched for in the kernel's name
    strikes: Callable[["Problem"], bool] | None = None  # whether it spoils a problem
    way_around: str = "another kernel is taken, or the step runs after the kernel"

    @property
    def present(self) -> bool:
        """Whether this process's oneDNN and instruction set have it."""
        first, mended = self.versions
        return first <= _runtime.ONEDNN[:2] < mended and re.fullmatch(self.isa, _runtime.isa()) is not None

    def is_in(self, kernel: str) -> bool:
        """Tell whether the kernel of this name has it."""
        return re.search(self.kernels, kernel) is not None and self.present

    def threatens(self, problem: "Problem") -> bool:
        """Tell whether it spoils a problem here, on the kernels that have it."""
        return self.strikes is not None and self.strikes(problem) and self.present


def _has_depthwise_int8_tail(problem: "Problem") -> bool:
    has_operand = any(step.operand is not None for step in problem.post_ops)
    return problem.is_depthwise and has_operand and problem.src_type is DataType.u8 and problem.dst[1] % 16 != 0


def _has_long_sums(problem: "Problem") -> bool:
    return problem.src_type is DataType.f32 and math.prod(problem.weights) > problem.dst[1] << 18


def _makes_one_strided_column(problem: "Problem") -> bool:
    if problem.transposed or not problem.stride or problem.group_inputs != 1:
        return False
    is_column = problem.dst[-1] == 1 and problem.dst[-2] > 1 and problem.stride[-2] == 1
    return is_column and problem.stride[-1] > 1 and problem.weights[-1] > 1 and not problem.is_depthwise


ONE_STRIDED_COLUMN = Fault(
    "with one input channel and a result one column wide, it steps between rows by the stride of the width",
    "test_a_result_that_is_one_strided_column",
    versions=((3, 3), (99, 0)),
    isa=_AVX512,
    kernels="brg_?conv",
    strikes=_makes_one_strided_column,
    way_around="layers take another kernel, and a Graph refuses the op",
)
UNALIGNED_SUM = Fault(
    "a sum in place crashes where the output is not 16-byte aligned",
    "test_a_residual_in_place",
    isa="sse41|avx",
    strikes=lambda problem: SUM in problem.post_ops,
)
LOSSY_STEPS = Fault(
    "fused activations and comparisons turn NaN into a number, or lose all their digits where the result is small",
    "test_steps_keep_nan",
    way_around="only the SOUND_STEPS are fused, and our own loops run the others",
)
SOUND_STEPS = ("add", "sub", "mul", "div", "sum", "linear", "round")
KERNEL_FAULTS = (
    Fault(
        "wrong values for an odd number of input channels, on some maps",
        "test_bf16_1x1_with_odd_channels",
        kernels="jit_bf16_1x1",
        strikes=lambda problem: problem.group_inputs % 2 == 1,
    ),
    Fault(
        "writes past its output where a map has an odd number of tiles",
        "test_nothing_is_written_past_the_output",
        versions=((3, 0), (3, 4)),
        kernels="jit_1x1:avx512_core_amx",
        strikes=lambda problem: True,
    ),
    Fault(
        "never adds an f32 bias to a bf16 or f16 result",
        "test_a_transposed_convolution_adds_its_bias",
        versions=((3, 3), (3, 7)),
        kernels="jit_deconvolution:avx(512_core|10_1_512)_amx",
        strikes=lambda problem: True,  # with no bias too, as the layout is chosen before the bias is known
    ),
    Fault(
        "a step with an operand is wrong in the last, partial block of an int8 depthwise convolution",
        "test_int8_depthwise_with_an_operand",
        strikes=_has_depthwise_int8_tail,
    ),
    Fault(
        "adds up a very long product in one run of float32, which loses digits",
        "test_a_long_product_in_a_layer",
        strikes=_has_long_sums,
    ),
    UNALIGNED_SUM,
    ONE_STRIDED_COLUMN,
)
DANGLING_DESCRIPTORS = Fault(
    "its cache hands out descriptors that point into an earlier, freed request",
    "test_threads_beside_evictions",
    way_around="its cache is off, and each of our kernels owns its request",
)
UNCHECKED_CODE_MEMORY = Fault(
    "reports success though it got no memory for a kernel's code, which then crashes",
    "test_no_room_for_code_is_an_error",
    way_around="_jit.pyx looks for room before, and for a failure after",
)
CODE_NEVER_FREED = Fault(
    "never frees a kernel's code; with fused steps that holds addresses, so that each new copy stays too",
    "test_a_fixed_set_of_sizes_levels_off",
    versions=((3, 0), (3, 4)),
    kernels="brgconv|brg_?deconv",
    way_around="leaks.py keeps such kernels, and allows only so many",
)
POOLING_WITH_OPERAND = Fault(
    "pooling of planar channels reads the operand of a fused binary op from the wrong place",
    "test_pooling_with_a_binary_op",
    isa=_AVX512,
    way_around="the partition runs with its channels last",
)
WINDOW_IN_PADDING = Fault(
    "some convolutions crash where a window can lie wholly in the padding",
    "test_windows_that_lie_wholly_in_the_padding",
    way_around="the input is padded first",
)
SATURATING_PAIRS = Fault(
    "without VNNI, pairs of u8 x s8 products saturate at 16 bits",
    "test_pairs_of_products_do_not_saturate",
    kernels="^(?!.*(vnni|amx))",
    way_around="an input that could saturate is split into planes of fewer bits",
)
HALVED_WEIGHTS = Fault(
    "without VNNI, weights are halved for s8 input",
    "test_signed_input_keeps_odd_weights",
    way_around="the input is shifted to u8",
)
SLOW_CHOICE = Fault(
    "takes minutes to choose a kernel for a transposed convolution whose dilated kernel is very wide",
    "test_extreme_geometry_cannot_crash",
    versions=((3, 0), (3, 12)),
    isa=_AVX512,
    way_around="such a layer is refused",
)
GRAPH_FAULTS = (
    *(
        Fault(symptom, "test_graphs_that_onednn_gets_wrong_unaided", way_around="the ops are kept from fusing")
        for symptom in (
            "a fused binary op with an unusual broadcast or layout is wrong, crashes or hangs",
            "a fused batch norm scales the wrong axis of a channels-last result",
            "a 3x3 depthwise convolution becomes a post-op, for which there is then no kernel",
        )
    ),
    *(
        Fault(symptom, "test_layouts_that_onednn_gets_wrong_unaided", way_around="the ports are made row-major")
        for symptom in ("layer norm writes rows in its source's order", "matmul mixes up batches that are out of order")
    ),
)


def spoils(kernel: str, problem: "Problem") -> bool:
    """Tell whether the kernel of this name must not be used for a `Problem`."""
    return any(fault.threatens(problem) and fault.is_in(kernel) for fault in KERNEL_FAULTS)
