py.extension_module('_at_once', '_at_once.pyx',
  cython_args: cython_args, dependencies: basics, install: true, subdir: 'mkldnn_py/torch/dropin')
