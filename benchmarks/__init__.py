"""Measurements of speed and accuracy. Run each as `python -m benchmarks.NAME`."""

import importlib.util
from pathlib import Path

import newkind

# Installing maps kernels/, serving/ and trainer/ into the package. A bare checkout has to here.
if importlib.util.find_spec("newkind.kernels") is None:
    newkind.__path__.append(str(Path(__file__).resolve().parents[1]))
