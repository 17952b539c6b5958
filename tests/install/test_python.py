"""The ML engineer's work, as far as it needs no PyTorch."""

import re
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fusewright
import numpy as np
import onnx
import onnx.backend.test
import onnx.parser
import onnxruntime
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from small_decoder import continuation, save_decoder

PACKAGE = Path(fusewright.__file__).parent


def test_the_example(shell):
    assert shell(sys.executable, "from_python.py").startswith("(4, 1) ")
    assert Path("from_python.jsonl").stat().st_size > 0
    assert {path.name for path in Path("gen").iterdir()} == {
        "ranker.h",
        "libranker.a",
        "ranker.weights",
        "ranker.model",
    }


def test_the_example_that_generates_text(shell, tmp_path):
    model = save_decoder(tmp_path / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(50)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(f"{tmp_path}/tokenizer.json")
    words = shell(sys.executable, "generate.py", tmp_path, "w3 w1").split()
    assert words == [f"w{i}" for i in [3, 1, *continuation(model, [3, 1], 20)]]


def test_a_context_keeps_its_state(tmp_path):
    path = save_decoder(tmp_path / "model.onnx")
    model = fusewright.compile(path, state={"past_key_values.*": "present.*"})
    first, second, mask = model.context(), model.context(), np.ones((1, 3), np.int64)
    with pytest.raises(TypeError, match="context"):
        model(np.array([[3, 1, 4]]), mask)
    expected = first(np.array([[3, 1, 4]]), mask)[:, 2:]
    first.cut(2)
    with pytest.raises(fusewright.Error, match="id 50"):
        first(np.array([[50]]), mask)
    for name in model.states:
        second.write(name, first.read(name))
    for context in (first, second):
        assert context.length == 2
        np.testing.assert_allclose(context(np.array([[4]]), mask), expected, atol=1e-4)
    first.reset()
    assert first.length == 0


def test_the_command(shell):
    assert shell("fusewright", "--version") == f"fusewright {fusewright.__version__}\n"
    assert (PACKAGE / "py.typed").exists()


def test_it_needs_only_the_c_and_cpp_runtimes(shell):
    runtimes = r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so"
    for binary in (
        PACKAGE / "bin/fusewright",
        PACKAGE / "lib/fusewright/kernel-worker",
        *PACKAGE.glob("_core*.so"),
    ):
        for name, path in re.findall(r"(\S+) => (.*)", shell("ldd", binary)):
            assert re.match(runtimes, name) or path.startswith(sys.prefix), name


def test_it_runs_without_a_c_compiler(shell, tmp_path):
    command = (sys.executable, "-m", "fusewright", "verify", "ranker.onnx")
    assert "matches" in shell(*command, env={"PATH": tmp_path, "FUSEWRIGHT_CACHE_DIR": tmp_path})


def test_a_model_in_memory_has_no_folder_for_external_data(tmp_path):
    onnx.save(onnx.load("ranker.onnx"), tmp_path / "m.onnx", save_as_external_data=True)
    with pytest.raises(ValueError, match="pass the model's path"):
        fusewright.compile(onnx.load(tmp_path / "m.onnx", load_external_data=False))


def test_threads_share_a_model():
    model = fusewright.compile(onnx.load("ranker.onnx"))
    assert model.inputs == {"dense": "f32[batch, 13]", "ids": "i64[26, batch]"}
    oracle = onnxruntime.InferenceSession("ranker.onnx")

    def check(batch):
        dense = np.random.default_rng(batch).random((13, batch), np.float32).T
        ids = np.full((26, batch), batch % 10)
        expected = oracle.run(None, {"dense": dense, "ids": ids})[0]
        np.testing.assert_allclose(model(dense, ids=ids), expected, rtol=1e-4, atol=1e-5)
        return batch

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(check, range(1, 100)))) == 99


def test_weights_and_arithmetic_are_narrowed_on_request(tmp_path):
    dense = np.random.default_rng(0).random((8, 13), np.float32)
    ids = np.ones((26, 8), np.int64)
    compiled = {
        "exact": fusewright.compile("ranker.onnx"),
        "stored": fusewright.compile("ranker.onnx", weights="int8"),
        "computed": fusewright.compile("ranker.onnx", weights="int8", precision="int8"),
    }
    exact, stored, computed = (model(dense, ids) for model in compiled.values())
    assert 0 < np.abs(stored - exact).max() < 0.01
    assert 0 < np.abs(computed - stored).max() < 0.01
    for name in ("exact", "stored"):
        compiled[name].save(tmp_path, name)
    size = {path.stem: path.stat().st_size for path in tmp_path.glob("*.weights")}
    # Small matrices stay as they are. In the others an element takes a byte, and every 16 of them
    # at most one f32 scale. The levels and the scales are each padded to 64 bytes.
    counts = [np.prod(each.dims) for each in onnx.load("ranker.onnx").graph.initializer]
    saved = sum(count * (4 - 1 - 4 / 16) - 2 * 64 for count in counts if count > 1024)
    assert size["exact"] - size["stored"] >= saved > size["exact"] / 2
    with pytest.raises(fusewright.Error, match="int3"):
        fusewright.compile("ranker.onnx", weights="int3")


def test_errors_are_exceptions():
    with pytest.raises(fusewright.Error, match=r"missing\.onnx"):
        fusewright.compile("missing.onnx")
    model = fusewright.compile("ranker.onnx")
    dense, ids = np.ones((1, 13), np.float32), np.zeros((26, 1), np.int64)
    with pytest.raises(fusewright.Error, match=r'id 99 .* "table0"'):
        model(dense, ids + 99)
    with pytest.raises(fusewright.Error, match="f64"):
        model(dense.astype(float), ids)
    with pytest.raises(TypeError, match="twice"):
        model(dense, dense=dense)
    assert model(dense, ids).shape == (1, 1)


def test_onnxs_own_runner_accepts_the_backend():
    runner = onnx.backend.test.BackendTest(fusewright.backend)
    runner.include(
        r"^test_(add|gemm_all_attributes|reshape_one_dim|top_k|loop11|cast_FLOAT_to_BFLOAT16)_cpu$"
    )
    result = unittest.TestResult()
    runner.test_suite.run(result)
    assert result.wasSuccessful(), result.errors + result.failures
    assert result.testsRun - len(result.skipped) == 6
    node = onnx.helper.make_node("Neg", ["x"], ["y"])
    assert fusewright.backend.run_node(node, [np.float32(2)]).y == -2


def test_the_harness_takes_a_numpy_function():
    sweep = fusewright.discover_strategies_with_kwargs_sweep(np.cumsum, [(4, 6)])
    assert "P(sum) -> P(sum)" in sweep.always
    assert ({"axis": 0}, ["S(1) -> S(1)"]) in sweep.dependent
