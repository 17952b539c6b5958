"""The emulator shares an author with the templates, so CuTe is the judge of both."""

import importlib.util
import os
from pathlib import Path

import pytest

from harness import BUILD, shell


def test_fragments_swizzles_and_descriptors_are_those_of_cute(tmp_path):
    cuda = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda")) / "include"
    if not (cuda / "cuda_runtime_api.h").exists():
        pytest.skip("CuTe needs the headers of the CUDA Toolkit")
    cutlass = Path(importlib.util.find_spec("cutlass_library").origin).parent / "source/include"
    includes = [f"-I{folder}" for folder in (BUILD / "include", cutlass, cuda, cuda / "cccl")]
    source = Path(__file__).with_name("cute_layouts.cc")
    shell("c++", "-std=c++17", "-w", *includes, source, "-o", tmp_path / "compare")
    assert int(shell(tmp_path / "compare").stdout.split()[-1]) > 100_000
