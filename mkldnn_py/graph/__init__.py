"""oneDNN Graph: describe a computation, and let oneDNN choose its fusions. See docs/graph.md."""

from mkldnn_py.graph.builder import Graph
from mkldnn_py.graph.execution import CompiledPartition, Executable, Opaque
from mkldnn_py.graph.logical import LogicalTensor
from mkldnn_py.graph.op import Op
from mkldnn_py.graph.partitions import Partition, Partitioning

__all__ = ["CompiledPartition", "Executable", "Graph", "LogicalTensor", "Op", "Opaque", "Partition", "Partitioning"]
