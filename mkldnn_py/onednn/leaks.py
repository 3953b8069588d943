"""The budget for kernels whose code oneDNN never frees: see `faults.CODE_NEVER_FREED`.

None is generated twice, and once the budget is spent, kernels that do not leak take their place.
"""

from collections.abc import Hashable
from typing import Any

MOST_KERNELS = 128  # of about 110 kB each
generated: dict[Hashable, Any] = {}  # each with the kernel itself, if that can be used again


def has_room(count: int = 1) -> bool:
    """Tell whether so many more may be generated."""
    return len(generated) + count <= MOST_KERNELS
