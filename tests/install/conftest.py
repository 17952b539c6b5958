"""tools/check_install.py copies these tests beside examples/project, and runs them there."""

import re
import subprocess

import onnx
import pytest

from make_dlrm import SMALL_ROWS, make_dlrm


@pytest.fixture(scope="session", autouse=True)
def ranker():
    model = make_dlrm(SMALL_ROWS, 16, [64])
    onnx.save(model, "ranker.onnx", save_as_external_data=True, location="ranker.data")


@pytest.fixture(scope="session")
def shell():
    def run(*command, status=0, **options):
        done = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, check=False, **options
        )
        assert done.returncode == status, (done.stdout + done.stderr)[-4000:]
        return done.stdout + re.sub("compiling kernels.*\n", "", done.stderr)

    return run
