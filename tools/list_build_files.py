"""Print the files of the package that only its build needs, and that a wheel leaves out."""

import sys
from pathlib import Path

package = Path(sys.argv[1])
for path in sorted(package.rglob("*")):
    if path.suffix in (".build", ".pyx", ".pxd", ".cpp", ".h"):
        print(path.relative_to(package))
