arena = static_library('arena', 'native/arena.cpp', dependencies: libraries)
copies = static_library('copies', 'native/strided_copy.cpp', 'native/transpose.cpp', dependencies: libraries)
elementwise = static_library('elementwise', 'native/elementwise.cpp', dependencies: libraries)
indexing = static_library('indexing', 'native/indexing.cpp', dependencies: libraries)

# From the narrowest up: of an inline function that several widths have, the linker keeps the first.
widths = {'4': []}
if host_machine.cpu_family() == 'x86_64'
  widths += {
    '8': ['-mavx2', '-mfma', '-mf16c', '-mprfchw'],
    '16': ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mfma', '-mf16c', '-mprfchw',
           '-mprefer-vector-width=512',
           '-Wno-uninitialized', '-Wno-maybe-uninitialized'],  # GCC 12 warns of its own intrinsics
  }
endif
# These files are optimised even when the rest is not, except under a sanitizer, where that takes minutes.
simd_options = get_option('b_sanitize') == 'none' ? ['optimization=2'] : []
# The files of native/simd that each extension needs.
simd = {}
foreach name, files : {'loops': ['loops'], 'along_axis': ['along_axis', 'pooling'], 'products': ['products', 'tile'],
                       'narrow': ['bytes', 'narrow_convolution', 'narrow_depthwise', 'narrow_finish'],
                       'panels': ['convolution', 'depthwise', 'overlaps', 'pointwise', 'tile', 'winograd']}
  sources = []
  foreach file : files
    sources += 'native/simd' / file + '.cpp'
  endforeach
  built = []
  foreach lanes, flags : widths
    widest_only = name == 'narrow' and lanes == '16' ? ['native/simd/narrow_amx.cpp'] : []
    built += static_library(name + lanes, sources + widest_only,
      dependencies: libraries, override_options: simd_options,
      cpp_args: ['-DLANES=' + lanes, '-fno-trapping-math', '-fno-math-errno', '-ffp-contract=fast'] + flags)
  endforeach
  simd += {name: built}
endforeach

# Each extension, with the C++ that it needs.
extensions = {
  '_along_axis': [indexing] + simd['along_axis'],
  '_dlpack': [],
  '_file_guard': [static_library('file_guard', 'native/file_guard.cpp')],
  '_graph': [],
  '_jit': [],
  '_linear': [],
  '_loops': [copies, elementwise] + simd['loops'],
  '_memory': [arena],
  '_narrow': simd['narrow'],
  '_panels': simd['panels'],
  '_post_ops': [],
  '_primitive': [],
  '_products': simd['products'],
  '_routine': [],
  '_runtime': [],
  '_signals': [],
}
foreach name, code : extensions
  py.extension_module(name, name + '.pyx', link_whole: code,
    cython_args: cython_args, dependencies: libraries, install: true, subdir: 'mkldnn_py/onednn')
  build_only += ['onednn' / name + '.pyx', 'onednn' / name + '.pxd']
endforeach
build_only += ['onednn/meson.build', 'onednn/_dnnl.pxd', 'onednn/_strided.pxd']
