"""The service of a bento, which holds a copy of the checkout and installs only its dependencies."""

import sys
from pathlib import Path

SOURCE = Path(__file__).parents[1]

# BentoML first tries `newkind:latest` as a module's name, and so may have imported an installed
# newkind. A bento must run its own copy.
for name in list(sys.modules):
    if name.partition(".")[0] == "newkind":
        del sys.modules[name]

import newkind  # noqa: E402

# A bento holds no links, so serving/ lies only beside newkind/.
newkind.__path__.append(str(SOURCE))

from newkind.serving.service import Newkind, bentoml  # noqa: E402

Newkind.image = bentoml.images.Image(lock_python_packages=False).pyproject_toml()
