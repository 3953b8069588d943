project('mkldnn_py', 'cpp', 'cython',
  version: '0.2.0',
  meson_version: '>=1.4',
  default_options: ['cpp_std=c++17', 'cython_language=cpp', 'optimization=2'],
)

fs = import('fs')
py = import('python').find_installation(pure: false)

# dependency('dnnl') would link to pip's temporary build environment, which is gone by import time.
located = run_command(py, files('tools/locate_dependencies.py'), get_option('onednn'), check: false)
if located.returncode() != 0
  error(located.stderr())
elif located.stderr() != ''
  warning(located.stderr().strip())
endif
found = {}
foreach line : located.stdout().splitlines()
  found += {line.split('\t')[0]: line.split('\t')[1]}
endforeach
summary(found, section: 'oneDNN and NumPy')

add_project_arguments('-Xlanguage_level=3', '-Xnonecheck=True', '-Xauto_pickle=False', language: 'cython')

subdir('mkldnn_py')
