"""`Tensor`: a descriptor and its bytes."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_WRITABLE, PyObject_GetBuffer

cimport mkldnn_py.engine._file_guard as file_guard
cimport mkldnn_py.engine._memory as memory
cimport mkldnn_py.descriptor as descriptor
cimport mkldnn_py.reorder as reorder
from mkldnn_py.values._arrays cimport wrap

from pickle import PickleBuffer

import numpy as np

from mkldnn_py.values import _dlpack
from mkldnn_py.values import dtypes, limits, notation, record
from mkldnn_py.values.casts import cast, dequantize_array
from mkldnn_py.values.dtypes import DataType, require_data_type, to_data_type
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, ArtifactError, ExportError
from mkldnn_py.values.geometry import stored_shape
from mkldnn_py.values.inputs import as_array, require_real
from mkldnn_py.values.arguments import field

cnp.import_array()

cdef object TO_NUMPY = dtypes.TO_NUMPY
cdef dict FROM_NUMPY = dtypes.FROM_NUMPY
cdef Py_ssize_t MAX_RANK = limits.RANK


@cython.final
cdef class Tensor:
    """Immutable elements in one of oneDNN's layouts.

    Make one with `from_dense`, `from_buffer`, `quantize`, `load` or a ``reorder_*_weight`` function.

    Attributes
    ----------
    shape : tuple of int
        The shape that `to_dense` returns.
    desc : MemoryDesc
        oneDNN's view. For a weight it has a group axis if `groups` is above 1, and (out, in) order.
    groups : int
    transposed : bool
        How `desc` differs from `shape`: the first axis is split into groups, and the channel axes are swapped.
    role : Role or None
        What a weight was packed for.
    quantization : Quantization or None
        The scales and zero points of quantized integers.
    """

    cdef readonly descriptor.MemoryDesc desc
    cdef readonly tuple shape
    cdef readonly Py_ssize_t groups
    cdef readonly bint transposed
    cdef readonly object role
    cdef readonly object quantization
    cdef cnp.ndarray data
    cdef object __weakref__

    def __init__(self, *args, **kwargs):
        raise ArgumentTypeError("make a Tensor with from_dense, from_buffer or a reorder function")

    @property
    def data_type(self):
        """The element type, as a `DataType`."""
        return self.desc.data_type

    @property
    def dtype(self):
        """The element type, as a NumPy dtype."""
        return TO_NUMPY[self.desc.data_type]

    @property
    def ndim(self):
        """The number of axes of `shape`."""
        return len(self.shape)

    @property
    def nbytes(self):
        """The number of stored bytes, padding included."""
        return self.desc.nbytes

    @property
    def layout(self):
        """The layout of `desc` in oneDNN's notation."""
        return self.desc.layout

    @property
    def raw(self):
        """The stored bytes, as a read-only memoryview."""
        file_guard.confirm_at(self.data.data)
        return memoryview(self.data.view())

    def to_dense(self, dtype=None):
        """Return the elements as a new C-contiguous array, cast to `dtype` if that is given.

        A quantized Tensor gives its integers; `dequantize` gives the numbers that they stand for.
        """
        cdef cnp.ndarray dense = memory.empty(self.shape, TO_NUMPY[self.desc.data_type])
        reorder.unpack(self.data, self.desc, stored_view(dense, self.groups, self.transposed))
        if dtype is None:
            return dense
        if dtype is np.float64 or isinstance(dtype, (str, np.dtype)) and dtype == "float64":
            return dense.astype(np.float64)
        return cast(dense, require_data_type(dtype, "to_dense"), "to_dense")

    def to_layout(self, layout):
        """Return the same elements, role and scales in another layout.

        Parameters
        ----------
        layout : str or MemoryDesc
            A format name such as ``"OIhw16i16o"``, notation such as ``"Acdb16a"``, or a descriptor of the same
            element type. It describes the axes of `desc`, or those of `shape` if only they fit it.
        """
        if isinstance(layout, str):
            fits_desc = len(notation.parse(layout)[0]) == len(self.desc.shape)
        else:
            fits_desc = isinstance(layout, descriptor.MemoryDesc) and layout.shape == self.desc.shape
        desc = resolve_layout(layout, self.desc.shape if fits_desc else self.shape, self.desc.data_type, "to_layout")
        groups = self.groups if fits_desc else 1
        return lay_out(self, desc, groups, fits_desc and self.transposed, self.role, self.quantization)

    cdef object strided_view(self):
        """Return the elements in place, as a read-only array of `shape`."""
        file_guard.confirm_at(self.data.data)
        if not self.desc.blocks:
            view = self.desc.split_view(self.data)
            lead = 1 if self.groups > 1 else 0
            try:
                return (view.swapaxes(lead, lead + 1) if self.transposed else view).reshape(self.shape, copy=False)
            except ValueError:
                pass
        raise ExportError(f"a Tensor in the layout {self.desc.layout} is not a strided array; call to_dense() first")

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        view = self.strided_view()
        if flags & PyBUF_WRITABLE:
            raise ExportError("a Tensor is read-only; call to_dense() for a copy that can be written")
        if self.desc.data_type is DataType.bf16:
            raise ExportError("the buffer protocol has no bfloat16; use DLPack or call to_dense()")
        PyObject_GetBuffer(view, buffer, flags)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.strided_view(), dtype, copy=copy)

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """Export a copy, or with ``copy=False`` the Tensor's own memory, which must not be written."""
        if stream is not None or (dl_device is not None and tuple(dl_device) != (1, 0)):
            raise ExportError("a Tensor can be exported to the CPU only, without a stream")
        view = self.strided_view()
        shared = copy is not None and not copy
        versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.export(view if shared else self.to_dense(), versioned, not shared)

    def __reduce_ex__(self, protocol):
        header = {"format": record.FORMAT, "requires": [], **to_record(self).to_json()}
        header["checksum"] = record.checksum(self.raw)
        if protocol >= 5:
            return _restore, (header, PickleBuffer(self.raw))
        # Protocol 2 has no bytes, and would name a codec function to make them.
        return _restore, (header, bytes(self.raw) if protocol > 2 else str(self.raw, "latin-1"))

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def __repr__(self):
        notes = [f"shape={self.shape}", f"dtype={self.desc.data_type.name}", f"layout={self.desc.layout!r}"]
        if self.role is not None:
            notes.append(f"role={self.role.kind!r}")
        if self.quantization is not None:
            notes.append("quantized")
        return f"Tensor({', '.join(notes)})"


cdef Tensor new_tensor(cnp.ndarray data, descriptor.MemoryDesc desc, tuple shape, Py_ssize_t groups=1,
                       bint transposed=False, role=None, quantization=None):
    cdef Tensor tensor = Tensor.__new__(Tensor)
    tensor.data, tensor.desc, tensor.shape = data, desc, shape
    tensor.groups, tensor.transposed, tensor.role, tensor.quantization = groups, transposed, role, quantization
    return tensor


cdef inline object stored_view(array, Py_ssize_t groups, bint transposed):
    """View a weight with the axes that oneDNN gives it."""
    if groups > 1:
        array = array.reshape(stored_shape(array.shape, groups, False))
    return array.swapaxes(int(groups > 1), int(groups > 1) + 1) if transposed else array


cdef descriptor.MemoryDesc resolve_layout(layout, tuple shape, data_type, str op):
    if not isinstance(layout, descriptor.MemoryDesc):
        return descriptor.MemoryDesc(shape, data_type, layout)
    if layout.shape != shape or layout.data_type is not data_type:
        raise ArgumentError(f"{op}: layout {layout} does not describe {data_type.name} elements of shape {shape}")
    return layout


def elements(value, dtype, str op, str name="input"):
    """Return `value` as a Tensor or an array of one of oneDNN's types, with that type and its scales.

    It is cast to `dtype` if that is given. Casting quantized values to floats dequantizes them.
    """
    if isinstance(value, Tensor):
        quantization, own = value.quantization, value.data_type
    else:
        value, quantization = as_array(value, op, name)
        own = FROM_NUMPY.get(value.dtype) or to_data_type(require_real(value, op, name).dtype)
        if value.ndim > MAX_RANK:
            raise ArgumentError(f"{op}: {name} has {value.ndim} axes, and oneDNN takes at most {MAX_RANK}")
    if dtype is None and own is DataType.undef:
        raise ArgumentTypeError(f"{op}: oneDNN has no {value.dtype}; pass dtype= (such as 'f32') to convert {name}")
    wanted = own if dtype is None else require_data_type(dtype, op)
    if value.dtype == TO_NUMPY[wanted]:
        return value, wanted, quantization
    if isinstance(value, Tensor):
        value = value.to_dense()
    if quantization is not None:
        if wanted not in dtypes.FLOATS:
            raise ArgumentTypeError(f"{op}: the scales of {name} are for {own.name}, not {wanted.name}; quantize anew")
        value = dequantize_array(value, quantization)
    return cast(value, wanted, op), wanted, None


def lay_out(source, descriptor.MemoryDesc desc not None, Py_ssize_t groups, bint transposed, role, quantization):
    """Return a Tensor of the elements of `source`, a Tensor or an array of the type of `desc`."""
    cdef Tensor old
    shape = source.shape
    if groups < 1 or stored_shape(shape, groups, transposed) != desc.shape or source.dtype != TO_NUMPY[desc.data_type]:
        raise ArgumentError(f"{desc} does not describe {source.dtype} elements of shape {shape} in {groups} groups")
    if isinstance(source, Tensor):
        old = source
        if (old.groups, old.transposed) == (groups, transposed):
            data = old.data if old.desc == desc else reorder.repack(old.data, old.desc, desc)
            return new_tensor(data, desc, shape, groups, transposed, role, quantization)
        source = old.to_dense()
    data = reorder.pack(stored_view(source, groups, transposed), desc)
    return new_tensor(data, desc, shape, groups, transposed, role, quantization)


def from_dense(x, dtype=None, *, layout=None):
    """Copy an array into a Tensor, as ATen's ``dense_to_mkldnn`` does.

    Parameters
    ----------
    x
        A NumPy array, CPU torch tensor, DLPack producer or buffer, with any strides and up to 12 axes.
        A quantized torch tensor keeps its scales.
    dtype : optional
        The type to cast to, which float64 and int64 need. Casts round to nearest, ties to even, and
        integers saturate.
    layout : str or MemoryDesc, optional
        The layout to store. The default is row-major.

    Returns
    -------
    Tensor
    """
    cdef cnp.ndarray array
    cdef descriptor.MemoryDesc desc
    if type(x) is cnp.ndarray and dtype is None and layout is None:
        array = x
        data_type = FROM_NUMPY.get(array.descr)
        if data_type is not None and array.ndim <= MAX_RANK and 0 < cnp.PyArray_NBYTES(array) < 1LL << 40:
            desc = descriptor.row_major_desc(x.shape, data_type, cnp.PyArray_ITEMSIZE(array))
            return new_tensor(reorder.pack(array, desc), desc, desc.shape)
    source, data_type, quantization = elements(x, dtype, "from_dense")
    return lay_out(source, resolve_layout(layout, source.shape, data_type, "from_dense"), 1, False, None, quantization)


def to_dense(tensor, dtype=None):
    """Return the elements of a Tensor as a new C-contiguous array, as ATen's ``mkldnn_to_dense`` does."""
    if not isinstance(tensor, Tensor):
        raise ArgumentTypeError(f"to_dense: expected a Tensor, not {type(tensor).__name__}")
    return tensor.to_dense(dtype)


cdef cnp.ndarray adopt(buffer, descriptor.MemoryDesc desc, copy):
    """Return `buffer` as read-only, aligned bytes that fit `desc`."""
    cdef cnp.ndarray data
    try:
        view = memoryview(buffer)
    except (TypeError, ValueError, BufferError) as error:
        raise ArgumentTypeError(f"cannot read {type(buffer).__name__} as a buffer: {error}") from None
    if not view.c_contiguous or "O" in view.format:
        raise ArgumentError("the buffer must be contiguous bytes")
    if view.nbytes != desc.nbytes:
        raise ArgumentError(f"the buffer has {view.nbytes} bytes, but {desc} needs {desc.nbytes}")
    if not desc.nbytes:
        return memory.new_bytes(0)
    data = np.frombuffer(view, np.uint8)
    if copy is None:
        copy = not view.readonly or <size_t>data.data % 64
    elif not copy and <size_t>data.data % 64:
        raise ArgumentError("the buffer is not 64-byte aligned, so it cannot be used with copy=False")
    if copy:
        data = reorder.pack(data, descriptor.row_major_desc((desc.nbytes,), DataType.u8, 1))
    else:  # owned through a tuple, so that nobody can reach the buffer to make the array writable
        data = wrap(data.data, 1, data.shape, NULL, data.descr, (data,), False)
    if not desc.has_zero_padding(data):
        raise ArgumentError(f"the padding of the {desc.layout} blocks is not zero")
    return data


def from_buffer(buffer, desc, *, copy=None):
    """Make a Tensor of bytes that are already laid out.

    Parameters
    ----------
    buffer
        Exactly ``desc.nbytes`` contiguous bytes, with zeros in the padding of the blocks.
    desc : MemoryDesc
    copy : bool, optional
        By default a read-only, 64-byte aligned buffer is used in place and any other is copied.
        With False a writable one is used in place too; the caller must then leave it unchanged.

    Returns
    -------
    Tensor
    """
    if not isinstance(desc, descriptor.MemoryDesc):
        raise ArgumentTypeError(f"from_buffer: desc must be a MemoryDesc, not {type(desc).__name__}")
    return new_tensor(adopt(buffer, desc, copy), desc, desc.shape)


def read_values(value, str op, str name):
    """Return a Tensor or anything that `from_dense` takes as an array, in place if it is strided, and its scales."""
    if not isinstance(value, Tensor):
        array, quantization = as_array(value, op, name)
        return (array if array.dtype in FROM_NUMPY else require_real(array, op, name)), quantization
    try:
        return (<Tensor>value).strided_view(), value.quantization
    except ExportError:
        return value.to_dense(), value.quantization


def stored_bytes(Tensor tensor not None):
    """Return the bytes of `tensor` as a read-only array."""
    return tensor.data.view()


def to_record(Tensor tensor not None):
    """Return everything about `tensor` but its bytes."""
    return record.Record(tensor.shape, tensor.desc, tensor.groups, tensor.transposed, tensor.role, tensor.quantization)


def parse_record(data, available):
    """Check the JSON form of a `Record` whose bytes number `available`."""
    desc = descriptor.MemoryDesc.from_json(field(data, "desc", dict))
    if desc.nbytes > available:
        raise ArgumentError(f"its descriptor spans {desc.nbytes} bytes, but it has {available}")
    return record.record_from_json(data, desc)


def from_record(known, buffer):
    """Return the Tensor that a `Record` describes, on `buffer` if that is read-only and aligned."""
    shape, desc, groups, transposed, role, quantization = known
    if stored_shape(shape, groups, transposed) != desc.shape:
        raise ArgumentError(f"{desc} does not describe shape {shape} in {groups} groups")
    return new_tensor(adopt(buffer, desc, None), desc, shape, groups, transposed, role, quantization)


def _restore(header, data):
    """Unpickle a Tensor. Stored pickles name this function as ``mkldnn_py._restore``, so it must stay."""
    try:
        record.check_format(header)
        view = memoryview(data.encode("latin-1") if isinstance(data, str) else data)
        if record.checksum(view) != field(header, "checksum", str):
            raise ArgumentError("its bytes do not match their checksum")
        return from_record(parse_record(header, view.nbytes), view)
    except (ValueError, TypeError, BufferError) as error:
        raise ArtifactError(f"cannot unpickle a Tensor: {error}") from None


_restore.__module__ = "mkldnn_py"
