package_dir = py.get_install_dir() / 'mkldnn_py'

if found['origin'] == 'bundled'
  # The copy lies beside the extensions in the build tree and in the wheel, so one RUNPATH fits both.
  runpath = '$ORIGIN'
  fs.copyfile(found['library'], 'libdnnl.so.3', install: true, install_dir: package_dir, install_tag: 'python-runtime')
  install_data(
    found['prefix'] / 'share/doc/onednn/LICENSE',
    found['prefix'] / 'share/doc/onednn/THIRD-PARTY-PROGRAMS',
    install_dir: package_dir / 'licenses/onednn',
  )
else
  runpath = fs.parent(found['library'])
endif

# Plain flags: given the library's path, Meson would add a RUNPATH into the build environment.
libraries = declare_dependency(
  compile_args: [
    '-I' + found['prefix'] / 'include',
    '-I' + found['numpy'],
    '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION',
    '-DMKLDNN_PY_VERSION="@0@"'.format(meson.project_version()),
    '-DMKLDNN_PY_ORIGIN="@0@"'.format(found['origin']),
  ],
  link_args: ['-L' + fs.parent(found['library']), '-l:libdnnl.so.3', '-Wl,-rpath,' + runpath],
  include_directories: 'native',
  dependencies: dependency('openmp'),
)

# Each extension, with the C++ that it needs beside its .pyx.
extensions = {
  '_conv': [],
  '_dlpack': [],
  '_graph': [],
  '_jit': [],
  '_linear': [],
  '_memory': ['native/arena.cpp'],
  '_post_ops': [],
  '_primitive': [],
  '_runtime': [],
  'descriptor': [],
  'reorder': ['native/strided_copy.cpp', 'native/transpose.cpp'],
  'tensor': [],
}
foreach name, sources : extensions
  py.extension_module(name, name + '.pyx', sources,
    cython_args: ['-I', meson.project_source_root()],
    dependencies: libraries, install: true, subdir: 'mkldnn_py')
endforeach

build_only = ['meson.build', '_dnnl.pxd']
foreach name : extensions.keys()
  build_only += [name + '.pyx', name + '.pxd']
endforeach
install_subdir('.', install_dir: package_dir, strip_directory: true, install_tag: 'python-runtime',
  exclude_files: build_only, exclude_directories: ['native', '__pycache__'])
