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

# Plain flags: given the library's path, Meson would add a RUNPATH into the build environment.
libraries = declare_dependency(
  compile_args: [
    '-I' + found['prefix'] / 'include',
    '-I' + found['numpy'],
    '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION',
    '-DMKLDNN_PY_VERSION="@0@"'.format(meson.project_version()),
    '-DMKLDNN_PY_ORIGIN="@0@"'.format(found['origin']),
  ],
  link_args: ['-L' + fs.parent(found['library']), '-ldnnl', '-Wl,-rpath,' + runpath],
  include_directories: 'onednn/native',
  dependencies: dependency('openmp'),
)
cython_args = ['-I', meson.project_source_root()]
build_only = ['meson.build']

subdir('onednn')

foreach name, code : {'_conv': [], 'descriptor': [], 'reorder': [copies], 'tensor': []}
  py.extension_module(name, name + '.pyx', link_whole: code,
    cython_args: cython_args, dependencies: libraries, install: true, subdir: 'mkldnn_py')
  build_only += [name + '.pyx', name + '.pxd']
endforeach

install_subdir('.', install_dir: package_dir, strip_directory: true, install_tag: 'python-runtime',
  exclude_files: build_only, exclude_directories: ['onednn/native', '__pycache__'])
