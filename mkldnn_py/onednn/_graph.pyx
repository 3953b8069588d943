"""Handles of oneDNN Graph. `mkldnn_py.graph` checks everything that reaches them."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memset
from libcpp.map cimport map
from libcpp.string cimport string
from libcpp.vector cimport vector

cimport mkldnn_py.engine._memory as memory
cimport mkldnn_py.engine._program as program
cimport mkldnn_py.onednn._dnnl as c
cimport mkldnn_py.onednn._jit as jit
cimport mkldnn_py.onednn._primitive as primitive
cimport mkldnn_py.onednn._runtime as runtime

from mkldnn_py.values import cache
from mkldnn_py.errors import ArgumentError

cnp.import_array()


cdef extern from "onednn/graph_support.h" namespace "graph_support" nogil:
    map[string, int] op_kinds()
    map[string, int] attribute_names()
    void* (*arena_allocate)(size_t) noexcept
    void (*arena_release)(void*, size_t) noexcept
    void* allocate(size_t size, size_t alignment)
    void release(void* block)

ctypedef c.dnnl_graph_logical_tensor_t Logical

KINDS = {name.decode(): kind for name, kind in dict(op_kinds()).items()}
cdef dict ATTRIBUTES = {name.decode(): code for name, code in dict(attribute_names()).items()}
cdef object BYTE = cnp.dtype("u1")
cdef c.dnnl_engine_t engine = NULL
cdef size_t live_constants = 0, dead_constants = 0  # bytes


cdef int start() except -1:
    global arena_allocate, arena_release
    cdef c.dnnl_graph_allocator* allocator = NULL
    arena_allocate, arena_release = memory.allocate, memory.release
    runtime.check(c.dnnl_graph_allocator_create(&allocator, allocate, release), "create an allocator")
    runtime.check(c.dnnl_graph_make_engine_with_allocator(&engine, c.dnnl_cpu, 0, allocator), "create an engine")
    # Its cache could hand one graph the kernel, and so the packed constants, of another. Ours takes its place.
    runtime.check(c.dnnl_graph_set_compiled_partition_cache_capacity(0), "turn its cache off")
    return runtime.check(c.dnnl_graph_set_constant_tensor_cache(1), "keep constants")


def flush_constants():
    """Drop the constants of dead kernels, which newer versions of oneDNN keep. Live ones pack theirs again."""
    global dead_constants
    if dead_constants and c.DNNL_VERSION_MINOR > 2:
        runtime.check(c.dnnl_graph_set_constant_tensor_cache(1), "drop constants")
    dead_constants = 0


cdef Logical to_logical(tensor) except *:
    """Convert a `LogicalTensor`. oneDNN sees a 0-d one as one element, and a type that it lacks as f32."""
    cdef Logical logical
    memset(&logical, 0, sizeof(logical))
    logical.id, logical.ndims = tensor.id, max(len(tensor.shape), 1)
    primitive.fill(logical.dims, tensor.shape or (1,))
    logical.data_type = <c.dnnl_data_type_t><int>(tensor.data_type.value or 3)
    logical.property = (
        c.dnnl_graph_tensor_property_constant if tensor.constant else c.dnnl_graph_tensor_property_variable)
    if tensor.layout == "strided":
        logical.layout_type = c.dnnl_graph_layout_type_strided
        primitive.fill(logical.layout.strides, tensor.strides or (1,))
    elif tensor.layout == "opaque":
        logical.layout_type = c.dnnl_graph_layout_type_opaque
        logical.layout.layout_id = tensor.layout_id
    else:
        logical.layout_type = c.dnnl_graph_layout_type_any
    return logical


cdef int set_attribute(c.dnnl_graph_op* op, str name, value) except -1:
    cdef c.dnnl_graph_op_attr_t key = <c.dnnl_graph_op_attr_t><int>ATTRIBUTES[name]
    cdef vector[float] floats
    cdef vector[int64_t] ints
    cdef unsigned char flag
    values = value if isinstance(value, (tuple, list)) else [value]
    if isinstance(value, str):
        text = value.encode()
        status = c.dnnl_graph_op_set_attr_str(op, key, text, len(text))
    elif isinstance(value, bool):
        flag = value
        status = c.dnnl_graph_op_set_attr_bool(op, key, &flag, 1)
    elif isinstance(values[0], float):
        floats = values
        status = c.dnnl_graph_op_set_attr_f32(op, key, floats.data(), floats.size())
    else:
        ints = values
        status = c.dnnl_graph_op_set_attr_s64(op, key, ints.data(), ints.size())
    return runtime.check(status, f"set the attribute {name}")


@cython.final
cdef class GraphHandle:
    """A graph under construction."""

    cdef c.dnnl_graph_graph* handle

    def __cinit__(self):
        runtime.count_handles(1)
        jit.require_room_to_choose()
        runtime.check(c.dnnl_graph_graph_create(&self.handle, c.dnnl_cpu), "create a graph")

    def __dealloc__(self):
        runtime.count_handles(-1)
        c.dnnl_graph_graph_destroy(self.handle)

    def add(self, size_t id, str kind not None, inputs, outputs, dict attributes not None):
        """Add an op, and tell whether oneDNN took it."""
        cdef c.dnnl_graph_op* op = NULL
        cdef Logical logical
        runtime.check(c.dnnl_graph_op_create(&op, id, KINDS[kind], kind.encode()), f"create {kind}")
        try:
            for tensor in inputs:
                logical = to_logical(tensor)
                runtime.check(c.dnnl_graph_op_add_input(op, &logical), "add an input")
            for tensor in outputs:
                logical = to_logical(tensor)
                runtime.check(c.dnnl_graph_op_add_output(op, &logical), "add an output")
            for name, value in attributes.items():
                set_attribute(op, name, value)
            return c.dnnl_graph_add_op(self.handle, op) == c.dnnl_success
        finally:
            c.dnnl_graph_op_destroy(op)

    def partition(self, bint fuse):
        """Finish the graph and return its partitions."""
        cdef size_t count = 0
        cdef vector[c.dnnl_graph_partition*] handles
        cdef PartitionHandle partition
        policy = c.dnnl_graph_partition_policy_fusion if fuse else c.dnnl_graph_partition_policy_debug
        runtime.check(c.dnnl_graph_graph_finalize(self.handle), "finish the graph")
        runtime.check(c.dnnl_graph_graph_filter(self.handle, policy), "partition the graph")
        runtime.check(c.dnnl_graph_graph_get_partition_num(self.handle, &count), "count partitions")
        partitions = [PartitionHandle() for _ in range(count)]
        if count:
            handles.resize(count)
            runtime.check(c.dnnl_graph_graph_get_partitions(self.handle, count, handles.data()), "list partitions")
        for index, partition in enumerate(partitions):
            partition.handle, partition.graph = handles[index], self
        return partitions


@cython.final
cdef class PartitionHandle:
    """Ops that oneDNN runs as one."""

    cdef c.dnnl_graph_partition* handle
    cdef GraphHandle graph

    def __cinit__(self):
        runtime.count_handles(1)

    def __dealloc__(self):
        runtime.count_handles(-1)
        c.dnnl_graph_partition_destroy(self.handle)

    def describe(self):
        """Return whether it is supported, and the ids of its ops, its input ports and its output ports."""
        cdef unsigned char supported = 0
        cdef size_t ops = 0, inputs = 0, outputs = 0
        cdef vector[size_t] ids
        cdef vector[Logical] ports
        runtime.check(c.dnnl_graph_partition_is_supported(self.handle, &supported), "read a partition")
        runtime.check(c.dnnl_graph_partition_get_op_num(self.handle, &ops), "count ops")
        runtime.check(c.dnnl_graph_partition_get_input_ports_num(self.handle, &inputs), "count ports")
        runtime.check(c.dnnl_graph_partition_get_output_ports_num(self.handle, &outputs), "count ports")
        ids.resize(ops)
        ports.resize(inputs + outputs + 1)
        runtime.check(c.dnnl_graph_partition_get_ops(self.handle, ops, ids.data()), "list ops")
        runtime.check(c.dnnl_graph_partition_get_input_ports(self.handle, inputs, ports.data()), "list ports")
        runtime.check(c.dnnl_graph_partition_get_output_ports(self.handle, outputs, &ports[inputs]), "list ports")
        port_ids = [ports[index].id for index in range(inputs + outputs)]
        return bool(supported), list(ids), port_ids[:inputs], port_ids[inputs:]

    def compile(self, list inputs not None, list outputs not None, list sources not None):
        """Generate the kernels for a `LogicalTensor` at each port.

        `sources` has, for each input port, the array of a constant or else an index into what `Kernel.execute` takes.
        """
        global live_constants
        cdef Kernel kernel = Kernel()
        cdef vector[const Logical*] pointers
        cdef size_t index, size = 0
        if dead_constants > max(live_constants, <size_t>1 << 24):
            flush_constants()
        kernel.partition, kernel.threads, kernel.inputs = self, program.thread_count(), len(inputs)
        for tensor in inputs + outputs:
            kernel.ports.push_back(to_logical(tensor))
        for index in range(kernel.ports.size()):
            pointers.push_back(&kernel.ports[index])
        jit.require_room_for_code()
        runtime.check(c.dnnl_graph_compiled_partition_create(&kernel.handle, self.handle), "create a kernel")
        saved = runtime.enter_team(kernel.threads)
        try:
            runtime.check(c.dnnl_graph_partition_compile(
                self.handle, kernel.handle, kernel.inputs, pointers.data(), len(outputs),
                pointers.data() + kernel.inputs, engine), "compile it")
        finally:
            runtime.leave_team(saved)
            jit.confirm_code()
        for index in range(kernel.ports.size()):
            if index >= kernel.inputs:
                runtime.check(c.dnnl_graph_compiled_partition_query_logical_tensor(
                    kernel.handle, kernel.ports[index].id, &kernel.ports[index]), "read an output")
            runtime.check(c.dnnl_graph_logical_tensor_get_mem_size(&kernel.ports[index], &size), "size a port")
            kernel.sizes.push_back(size)
            if kernel.ports[index].property == c.dnnl_graph_tensor_property_constant:
                kernel.constants += size
                live_constants += size
        kernel.bind(sources)
        return kernel


@cython.final
cdef class Kernel:
    """A compiled partition. Any number of threads may run it at once."""

    cdef c.dnnl_graph_compiled_partition* handle
    cdef PartitionHandle partition
    cdef vector[Logical] ports
    cdef vector[size_t] sizes
    cdef vector[Py_ssize_t] sources  # for each input port, an index into the buffers of a call; -1 for a constant
    cdef vector[const c.dnnl_graph_tensor*] bound  # for each port, the tensor of its constant, or NULL
    cdef list held
    cdef size_t inputs, constants
    cdef int threads
    cdef bint has_run

    def __cinit__(self):
        runtime.count_handles(1)

    def __dealloc__(self):
        global live_constants, dead_constants
        runtime.count_handles(-1)
        live_constants -= self.constants
        dead_constants += self.constants
        c.dnnl_graph_compiled_partition_destroy(self.handle)
        for index in range(self.bound.size()):
            c.dnnl_graph_tensor_destroy(<c.dnnl_graph_tensor*>self.bound[index])

    cdef c.dnnl_graph_tensor* wrap(self, size_t port, cnp.ndarray array) except NULL:
        cdef c.dnnl_graph_tensor* tensor = NULL
        if array is None or not cnp.PyArray_IS_C_CONTIGUOUS(array) or (
                <size_t>cnp.PyArray_NBYTES(array) < self.sizes[port]):
            raise ArgumentError(f"port {port} of the kernel must be {self.sizes[port]} contiguous bytes")
        runtime.check(c.dnnl_graph_tensor_create(&tensor, &self.ports[port], engine, array.data), "wrap it")
        return tensor

    cdef int bind(self, list sources) except -1:
        self.held = list(sources)
        self.bound.resize(self.ports.size(), NULL)
        for index in range(self.inputs):
            source = self.held[index]
            self.sources.push_back(source if isinstance(source, int) else -1)
            if self.sources[index] < 0:
                self.bound[index] = self.wrap(index, source)
        return 0

    def outputs(self):
        """Return the shape, the strides or else the opaque layout's id, and the bytes of each output."""
        cdef Logical* port
        found = []
        for index in range(self.inputs, self.sizes.size()):
            port = &self.ports[index]
            shape = tuple([port.dims[axis] for axis in range(port.ndims)])
            if port.layout_type == c.dnnl_graph_layout_type_strided:
                found.append((shape, tuple([port.layout.strides[k] for k in range(port.ndims)]), self.sizes[index]))
            else:
                found.append((shape, port.layout.layout_id, self.sizes[index]))
        return found

    def overwritable(self):
        """Return the ids of the input ports whose memory can also be the only output's."""
        cdef const c.dnnl_graph_inplace_pair_t* pairs = NULL
        cdef size_t count = 0
        if self.sizes.size() == self.inputs + 1:
            runtime.check(c.dnnl_graph_compiled_partition_get_inplace_ports(self.handle, &count, &pairs), "read ports")
        return [pairs[index].input_id for index in range(count)]

    def execute(self, overwrite, list buffers not None):
        """Run on a C-contiguous array of the bytes of each variable input, and return those of each output.

        `overwrite` is None, or the index of the buffer that is to be the only output.
        """
        cdef vector[const c.dnnl_graph_tensor*] tensors = self.bound
        cdef c.dnnl_stream_t stream = NULL
        cdef c.dnnl_status_t status
        cdef size_t index
        if self.handle == NULL:
            raise ArgumentError("the kernel is not compiled")
        held = buffers[:]
        if overwrite is None:
            results = [memory.empty((self.sizes[k],), BYTE) for k in range(self.inputs, self.sizes.size())]
        else:
            results = [held[overwrite]]
        saved = runtime.enter_team(self.threads)
        try:
            for index in range(tensors.size()):
                if index >= self.inputs:
                    tensors[index] = self.wrap(index, results[index - self.inputs])
                elif tensors[index] == NULL:
                    tensors[index] = self.wrap(index, held[self.sources[index]])
            program.enter_openmp(self.threads)
            if not self.has_run:  # oneDNN's GEMM makes its code when it first runs
                jit.require_room_for_code()
            runtime.check(c.dnnl_stream_create(&stream, engine, c.dnnl_stream_default_flags), "create a stream")
            with nogil:
                status = c.dnnl_graph_compiled_partition_execute(
                    self.handle, stream, self.inputs, tensors.data(), tensors.size() - self.inputs,
                    tensors.data() + self.inputs)
                c.dnnl_stream_wait(stream)
            runtime.check(status, "run a partition")
            self.has_run = True
        finally:
            runtime.leave_team(saved)
            c.dnnl_stream_destroy(stream)
            for index in range(tensors.size()):
                if tensors[index] != self.bound[index]:
                    c.dnnl_graph_tensor_destroy(<c.dnnl_graph_tensor*>tensors[index])
        return results


start()
cache.on_clear.append(flush_constants)
