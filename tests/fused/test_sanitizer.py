"""Training, sampling and serving are clean under compute-sanitizer."""

import os
import shutil
import subprocess
import sys

import pytest

from fused.bf16_cases import both_paths
from fused.small_steps import CONFIGS

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer"),
]


@both_paths
@pytest.mark.parametrize("model", CONFIGS)
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_the_sanitizer_reports_nothing(tool, model, hopper):
    sanitizer = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no"]
    done = subprocess.run(
        [*sanitizer, sys.executable, "-m", "fused.small_steps", model, str(hopper)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    log = done.stdout + done.stderr
    assert "2 requests were served." in log and "SUMMARY: 0 " in log, log[-3000:]
