"""The kernel author's and the service developer's work."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

GENERATED = Path("build/fusewright")
PLUGIN = ("--plugin", "build/libnorm_plugin.so")


@pytest.fixture(scope="module")
def build(shell):
    Path("ranker.tuning.jsonl").touch()
    flags = filter(None, os.environ.get("CMAKE_FLAGS", "").split(";"))
    shell("cmake", "-S", ".", "-B", "build", "-G", "Ninja", *flags)

    def again():
        output = shell("cmake", "--build", "build", "--target", "server", "check")
        return re.findall(r"Compiling (\w+) with Fusewright", output)

    assert sorted(again()) == ["norm", "ranker"]
    return again


@pytest.fixture(scope="module")
def command(build):
    return shutil.which("fusewright") or "build/_deps/fusewright-build/bin/fusewright"


def expected_score(model):
    feed = {"dense": np.ones((1, 13), np.float32), "ids": np.zeros((26, 1), np.int64)}
    return pytest.approx(onnxruntime.InferenceSession(model).run(None, feed)[0].item(), abs=1e-5)


def test_two_models_and_the_kernel_library_share_a_process(build, shell):
    score, loops, norm, product = shell("build/server").splitlines()
    assert float(score.split()[1]) == expected_score("ranker.onnx")
    assert int(loops.split()[1]) > 0
    assert norm == "norm 1.000 0.000 3.000 2.000"
    assert product == "product 10 0 30 0"
    assert not re.search("Halide|fusewright", shell("ldd", "build/server"))


def test_the_runtime_is_small_and_has_no_name_of_halides(build, shell):
    library = GENERATED / "norm/libnorm.a"
    assert library.stat().st_size < 500_000
    assert not re.search(r" [TWDBVU] halide_", shell("nm", library))


def test_new_weights_need_no_new_library(command, shell, tmp_path):
    model = onnx.load("ranker.onnx")
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.raw_data = (onnx.numpy_helper.to_array(tensor) * 0.9).tobytes()
    onnx.save(model, tmp_path / "new.onnx")
    shell(
        command,
        "compile",
        tmp_path / "new.onnx",
        "-o",
        tmp_path,
        "--name",
        "new",
        "--target",
        "x86-64",
    )
    score = shell("build/server", tmp_path / "new.weights").split()[1]
    assert float(score) == expected_score(tmp_path / "new.onnx")


def test_generators_run_again_only_when_an_input_changes(build):
    before = {path: path.read_bytes() for path in GENERATED.glob("*/*") if path.is_file()}
    assert build() == []
    shutil.rmtree(os.environ["FUSEWRIGHT_CACHE_DIR"])
    for name, library in [
        ("ranker.data", "ranker"),
        ("ranker.tuning.jsonl", "ranker"),
        ("norm_graph.cpp", "norm"),
    ]:
        Path(name).touch()
        assert build() == [library]
    assert all(path.read_bytes() == contents for path, contents in before.items())


def test_one_call_checks_the_op(build, shell):
    assert "baseline: ok" in shell("build/check")


def test_the_op_fuses_and_has_knobs_and_sharding_rules(command, shell, tmp_path):
    shell(command, "explain", "graph:norm", *PLUGIN, "--max-kernels", 1)
    assert "S(d), R, R, R -> S(d)" in shell(command, "shard", "rules", "rms_rope", *PLUGIN)
    records = tmp_path / "records.jsonl"
    shell(
        command,
        "tune",
        "graph:norm",
        *PLUGIN,
        "--dim",
        "tokens=64",
        "--records",
        records,
        "--trials",
        2,
    )
    assert len(records.read_text().splitlines()) >= 2


def test_the_op_is_an_onnx_node(command, shell, tmp_path):
    text = """<ir_version: 10, opset_import: ["": 20, "example": 1]>
        g (float[n, 6] x, float[6] w, float[n, 3] c, float[n, 3] s) => (float[n, 6] y)
        { y = example.RmsRope<epsilon = 0.5>(x, w, c, s) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    random = np.random.default_rng(0)
    x, w, c, s = (
        random.standard_normal(shape, np.float32) for shape in [(5, 6), 6, (5, 3), (5, 3)]
    )
    inputs = []
    for name, array in zip("xwcs", (x, w, c, s), strict=True):
        np.save(tmp_path / name, array)
        inputs += ["--input", f"{name}={tmp_path}/{name}.npy"]
    shell(command, "run", tmp_path / "model.onnx", *PLUGIN, *inputs, "--output-dir", tmp_path)
    a, b = np.split(x / np.sqrt(np.mean(x * x, 1, keepdims=True) + 0.5) * w, 2, 1)
    expected = np.hstack([a * c - b * s, b * c + a * s])
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected, rtol=1e-4, atol=1e-6)
