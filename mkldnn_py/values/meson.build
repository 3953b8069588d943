py.extension_module('_dlpack', '_dlpack.pyx',
  cython_args: cython_args, dependencies: basics, install: true, subdir: 'mkldnn_py/values')
