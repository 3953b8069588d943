foreach name : ['_dlpack']
  py.extension_module(name, name + '.pyx',
    cython_args: cython_args, dependencies: basics, install: true, subdir: 'mkldnn_py/values')
endforeach
