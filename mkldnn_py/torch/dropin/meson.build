foreach name : ['_at_once', '_floats']
  py.extension_module(name, name + '.pyx',
    cython_args: cython_args, dependencies: basics, install: true, subdir: 'mkldnn_py/torch/dropin')
endforeach
