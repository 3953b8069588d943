py.extension_module('_signals', '_signals.pyx', cython_args: cython_args, install: true, subdir: 'mkldnn_py/cli')
