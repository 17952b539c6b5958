import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from harness import BUILD, floats, fusewright, oracle, run, save_model

NEGATE = "(float[m, n] x) => (float[m, n] y) {y = Neg(x)}"


def test_an_id_out_of_range(dlrm, dlrm_feed):
    feed = dlrm_feed(4)
    feed["ids"][3, 2] = -(2**40)
    assert run(dlrm, feed, status=1) == (
        'fusewright: gather "lookup3": id -1099511627776 at position [3, 2] of "ids" is out of '
        'range for table "table3", which has 31 rows (batch = 4)\n'
    )


def test_wrong_inputs(dlrm, dlrm_feed):
    feed = dlrm_feed(2)
    for change, message in [
        ({"dense": np.zeros((2, 13))}, "must be f32[batch, 13] but is f64[2, 13]"),
        ({"dense": floats(3, 13)}, "must be i64[26, batch] but is i64[26, 2] (batch = 3)"),
        ({"extra": floats(1)}, 'the inputs are ["dense", "ids"]'),
    ]:
        assert message in run(dlrm, feed | change, status=1)
    assert '"ids" (i64[26, batch]) is missing' in run(dlrm, {"dense": feed["dense"]}, status=1)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["run"],
        ["explain", "op:relu", "--target", "z80"],
        ["explain", "op:relu", "--shape", "n", "--dim", "n=-1"],
        ["explain", "op:relu", "--shape", "2x3"],
        ["bench", "op:relu", "--input", "x"],
    ],
)
def test_wrong_usage(arguments):
    assert fusewright(*arguments, status=2).stderr


def test_npy_files_as_people_save_them(tmp_path):
    model = save_model(tmp_path, NEGATE)
    x = floats(3, 5)
    for saved in (np.asfortranarray(x), x.astype(">f4")):
        np.testing.assert_array_equal(run(model, {"x": saved})[0], -x)

    path = tmp_path / "x.npy"
    command = ("run", model, "--input", f"x={path}", "--output-dir", tmp_path)
    with path.open("wb") as file:
        np.lib.format.write_array(file, x, version=(3, 0))
    fusewright(*command)
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), -x)
    path.write_bytes(path.read_bytes()[:-1])
    assert "takes 60 bytes but there are 59" in fusewright(*command, status=1).stderr


def test_bf16_goes_through_tensor_protos(tmp_path):
    model = save_model(tmp_path, "(bfloat16[2] x) => (bfloat16[2] y) {y = Add(x, x)}")
    x = onnx.helper.make_tensor("x", onnx.TensorProto.BFLOAT16, [2], [1.5, -3])
    onnx.save_tensor(x, tmp_path / "x.pb")
    fusewright("run", model, "--input", f"x={tmp_path}/x.pb", "--output-dir", tmp_path)
    assert numpy_helper.to_array(onnx.load_tensor(tmp_path / "output_0.pb")).tolist() == [3, -6]


def test_verify_a_model_and_a_case(tmp_path, dlrm):
    assert "matches" in fusewright("verify", dlrm, "--dim", "batch=9").stdout

    model = save_model(tmp_path, NEGATE)
    x = floats(2, 2)
    data_set = tmp_path / "test_data_set_0"
    data_set.mkdir()
    onnx.save_tensor(numpy_helper.from_array(x), data_set / "input_0.pb")
    slightly_off = oracle(model, {"x": x})[0] + np.float32(0.01)
    onnx.save_tensor(numpy_helper.from_array(slightly_off), data_set / "output_0.pb")
    assert "4 of 4 values differ" in fusewright("verify", tmp_path, status=1).stderr
    (tmp_path / "case.json").write_text('\ufeff{"rtol": 0,\r\n "atol": 0.02}')
    fusewright("verify", tmp_path)
    (tmp_path / "case.json").write_text('{"error_sets": {"test_data_set_0": []}}')
    assert "an error is due" in fusewright("verify", tmp_path, status=1).stderr


def test_bench_one_op():
    shapes = ("--shape", "f16[rows, 40]", "--attr", "axis=0", "--dim", "rows=7")
    result = fusewright(
        "bench", "op:softmax", *shapes, "--seconds", "0", "--json", "--threads", "1"
    )
    report = json.loads(result.stdout)
    assert (report["dims"], report["threads"], report["kernels"]) == ({"rows": 7}, 1, 1)
    assert "median_us" in report


def test_a_profile_counts_the_work_of_each_step(tmp_path):
    model = save_model(
        tmp_path,
        """(float[1000, 8] table, int64[n] ids, float[8, 3] w) => (float[n, 8] rows, float[] y) {
            rows = Gather(table, ids)
            y = MatMul(table, w)
        }""",
    )
    flags = ("bench", model, "--dim", "n=5", "--seconds", "0", "--profile")
    steps = json.loads(fusewright(*flags, "--json").stdout)["profile"]["steps"]
    assert {step["about"]: (step["flops"], step["bytes"]) for step in steps} == {
        'checks for "Gather_0"': (0, 0),
        'gather "Gather_0"': (0, 5 * (8 + 2 * 8 * 4)),
        'contraction "MatMul_1"': (2 * 1000 * 8 * 3, 4 * (8000 + 24 + 3000)),
    }
    assert "CPUs" in fusewright(*flags, "--target", "gpu-emulator", status=2).stderr


def test_a_profile_counts_the_products_of_a_recurrent_layer(tmp_path):
    model = save_model(
        tmp_path,
        """(float[7, n, 5] x, float[1, 3, 5] w, float[1, 3, 3] r) => (float[] y) {
            y = RNN<hidden_size = 3>(x, w, r)
        }""",
    )
    flags = ("--dim", "n=2", "--seconds", "0", "--profile", "--json")
    steps = json.loads(fusewright("bench", model, *flags).stdout)["profile"]["steps"]
    assert sum(step["flops"] for step in steps) == 2 * 7 * 2 * (5 + 3) * 3


def test_a_plug_in_op_fuses_like_a_built_in_one(tmp_path):
    model = save_model(
        tmp_path,
        "(float[m, n] x) => (float[m, n] y) {a = Neg(x) b = example.L2Normalize(a) y = Relu(b)}",
    )
    plugin = ("--plugin", BUILD / "examples/libown_op.so")
    x = floats(3, 50)
    expected = np.maximum(-x / np.linalg.norm(x, axis=1, keepdims=True), 0)
    np.testing.assert_allclose(run(model, {"x": x}, *plugin)[0], expected, rtol=1e-5)
    assert json.loads(fusewright("explain", model, "--json", *plugin).stdout)["kernels"] == 1
    fusewright("verify", "op:l2_normalize", *plugin, "--shape", "f32[rows,100]")


def test_the_cache_serves_every_size_and_survives_damage(tmp_path):
    model = save_model(tmp_path, NEGATE)
    cache = tmp_path / "cache"

    def negate(*shape):
        x = floats(*shape)
        np.testing.assert_array_equal(run(model, {"x": x}, FUSEWRIGHT_CACHE_DIR=cache)[0], -x)
        return [(entry, entry.stat().st_ino) for entry in cache.glob("*")]

    [(entry, _)] = first = negate(1, 1)
    assert negate(40, 7) == first
    whole = entry.read_bytes()
    for damaged in (whole[:100], whole[:200] + b"\xcc" * 64 + whole[264:], b""):
        entry.write_bytes(damaged)
        negate(2, 2)
        assert entry.read_bytes() == whole
    cache = model / "cannot exist"
    assert negate(2, 2) == []
