"""The service of a bento, which holds a copy of the checkout and installs only its dependencies."""

from pathlib import Path

import newkind

# serving/ lies beside newkind/ until pip moves it in.
newkind.__path__.append(str(Path(__file__).parents[1]))

from newkind.serving.service import Newkind, bentoml  # noqa: E402

Newkind.image = bentoml.images.Image(lock_python_packages=False).pyproject_toml()
