package_dir = py.get_install_dir() / 'mkldnn_py'

if found['origin'] == 'bundled'
  # The copy lies in the package's root in the build tree and in the wheel, so one RUNPATH fits both.
  runpath = '$ORIGIN:$ORIGIN/..'
  fs.copyfile(found['library'], 'libdnnl.so.3', install: true, install_dir: package_dir, install_tag: 'python-runtime')
  install_data(
    found['prefix'] / 'share/doc/onednn/LICENSE',
    found['prefix'] / 'share/doc/onednn/THIRD-PARTY-PROGRAMS',
    install_dir: package_dir / 'licenses/onednn',
  )
else
  runpath = fs.parent(found['library'])
endif

basics = declare_dependency(
  compile_args: ['-I' + found['numpy'], '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION'],
  include_directories: '.',
)
openmp = dependency('openmp')
# Plain flags: given the library's path, Meson would add a RUNPATH into the build environment.
onednn = declare_dependency(
  compile_args: ['-I' + found['prefix'] / 'include', '-DMKLDNN_PY_ORIGIN="@0@"'.format(found['origin'])],
  link_args: ['-L' + fs.parent(found['library']), '-ldnnl', '-Wl,-rpath,' + runpath],
  dependencies: [basics, openmp],
)
cython_args = ['-I', meson.project_source_root()]

subdir('cli')
subdir('engine')
subdir('onednn')
subdir('torch/dropin')
subdir('values')

foreach name, libraries : {'_conv': onednn, 'descriptor': basics, 'reorder': basics, 'tensor': basics}
  py.extension_module(name, name + '.pyx',
    cython_args: cython_args, dependencies: libraries, install: true, subdir: 'mkldnn_py')
endforeach

build_only = run_command(py, files('../tools/list_build_files.py'), meson.current_source_dir(), check: true)
install_subdir('.', install_dir: package_dir, strip_directory: true, install_tag: 'python-runtime',
  exclude_files: build_only.stdout().splitlines(),
  exclude_directories: ['engine/isa', 'engine/kernels', 'engine/operators', 'engine/threads', '__pycache__'])
