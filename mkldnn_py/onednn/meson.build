foreach name : ['_graph', '_jit', '_linear', '_post_ops', '_primitive', '_runtime']
  py.extension_module(name, name + '.pyx',
    cython_args: cython_args, dependencies: onednn, install: true, subdir: 'mkldnn_py/onednn')
endforeach
