"""The Triton kernel meets the contract, run by Triton's interpreter on the CPU."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
def test_the_kernel_meets_the_contract():
    # In a process of its own, because Triton reads the switch once, as it is imported.
    contract = Path(__file__).with_name("test_contract.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "--noconftest", "-k", "fused", contract],
        env=os.environ | {"TRITON_INTERPRET": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
