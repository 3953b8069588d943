# Only the sanitizer's build has assertions. The others are optimised even when the bindings are not.
is_sanitized = get_option('b_sanitize') != 'none'
options = is_sanitized ? [] : ['optimization=2', 'b_ndebug=true']

kernels = []
foreach name : [
  'along_axis', 'blocked', 'depthwise', 'finish', 'loops', 'matrices', 'narrow_tiles', 'queries', 'table', 'thin',
  'tiles', 'transposes', 'windows', 'winograd',
]
  kernels += files('kernels' / name + '.cpp')
endforeach
operators = []
foreach name : [
  'along_axis', 'attention', 'blocked', 'blocks', 'chain', 'convolution', 'copy', 'elementwise', 'grid_sample', 'indexed',
  'layer', 'lines', 'matmul', 'narrow_convolution', 'numbers', 'overlaps', 'recur', 'resize', 'rotate', 'subnormals',
  'suppress', 'table_rows', 'top', 'walk', 'winograd',
]
  operators += files('operators' / name + '.cpp')
endforeach

# The kernels are built once for each instruction set. Its header in isa/ turns its instructions on.
instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {'avx2': [], 'avx512': files('kernels/amx.cpp', 'kernels/amx_blocked.cpp')}
endif
threads = files('threads/count.cpp', 'threads/openmp.cpp', 'threads/pool.cpp', 'threads/team.cpp')
engine = [
  static_library('engine', operators, threads, 'isa/cpu.cpp', 'formulas.cpp', 'program.cpp',
    dependencies: openmp,
    override_options: options, cpp_args: '-ffp-contract=off', gnu_symbol_visibility: 'hidden'),
]
kernel_flags = ['-fopenmp-simd', '-fno-trapping-math', '-fno-math-errno', '-ffp-contract=fast', '-Wno-psabi']
kernel_flags += ['-Wno-uninitialized', '-Wno-maybe-uninitialized']  # GCC 12 warns of its own intrinsics
foreach isa, own : instruction_sets
  engine += static_library(isa, kernels, own,
    override_options: options, cpp_args: ['-DISA=' + isa, kernel_flags], gnu_symbol_visibility: 'hidden')
endforeach

bindings = {
  '_cases': [],
  '_file_guard': static_library('file_guard', 'file_guard.cpp'),
  '_memory': static_library('memory', 'memory.cpp'),
  '_program': engine,
}
foreach name, code : bindings
  py.extension_module(name, name + '.pyx', link_whole: code, cython_args: cython_args, dependencies: [basics, openmp],
    cpp_args: '-DMKLDNN_PY_VERSION="@0@"'.format(meson.project_version()), install: true, subdir: 'mkldnn_py/engine')
endforeach
