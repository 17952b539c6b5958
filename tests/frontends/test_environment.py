"""The command among full disks, signals, links and odd names. No failure may pass for success."""

import json
import os
import signal

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness import BUILD, floats, fusewright, run, save_model, shell, without_progress

COMMAND = BUILD / "bin/fusewright"
SCALE = "(float[n] x) => (float[n] y) <float[1] w = {2}> { y = Mul(x, w) }"


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path, SCALE)


def test_an_ignored_sigchld_hides_no_failure(model, tmp_path):
    command = ("env", "--ignore-signal=CHLD", COMMAND, "compile", model, "--name", "m", "-o")
    assert "false failed" in shell(*command, tmp_path / "bad", status=1, CC="false").stderr
    assert not list((tmp_path / "bad").iterdir())
    shell(*command, tmp_path / "good")


@pytest.mark.parametrize("words", [("explain", "M"), ("verify", "M"), ("ops",), ("--version",)])
def test_a_full_standard_output_is_a_failure(model, words):
    words = [model if word == "M" else word for word in words]
    result = shell("sh", "-c", '"$@" > /dev/full', "sh", COMMAND, *words, status=1)
    assert without_progress(result.stderr) == "fusewright: cannot write to standard output\n"


def test_a_depfile_may_be_in_a_new_folder_a_link_or_a_pipe(model, tmp_path):
    command = ("compile", model, "--name", "m", "-o", tmp_path / "new", "--depfile")
    fusewright(*command, tmp_path / "new/m.d")
    text = (tmp_path / "new/m.d").read_text()
    (tmp_path / "link").symlink_to("real")
    fusewright(*command, tmp_path / "link")
    assert (tmp_path / "real").read_text() == text
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    fusewright(*command, tmp_path / "pipe")
    assert os.read(reader, 4096).decode() == text


def test_an_interrupt_leaves_no_scratch_folder(model, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\nkill -INT $PPID\n")
    compiler.chmod(0o755)
    command = ("env", "--default-signal=INT", COMMAND, "compile", model, "--name", "m")
    shell(*command, "-o", tmp_path / "gen", status=-signal.SIGINT, CC=compiler)
    assert not list((tmp_path / "gen").iterdir())


def test_a_worker_that_the_system_kills_is_no_bug_of_ours(tmp_path):
    compiler = tmp_path / "clang"
    compiler.write_text('#!/bin/sh\n[ "$1" = --version ] || kill -KILL $PPID\n')
    compiler.chmod(0o755)
    flags = ("--target", "cuda:sm_80", "-o", tmp_path, "--name", "m")
    options = {"FUSEWRIGHT_GPU_COMPILER": compiler, "TMPDIR": tmp_path}
    result = fusewright("compile", save_model(tmp_path, SCALE), *flags, status=1, **options)
    assert "for want of memory" in result.stderr


def test_tune_blames_no_candidate_for_the_machine(model, tmp_path):
    records = tmp_path / "r.jsonl"
    command = ("tune", model, "--dim", "n=4096", "--records", records, "--no-autoschedulers")
    assert "no/p.html" in fusewright(*command, "--html", tmp_path / "no/p.html", status=1).stderr
    assert not records.exists()
    fusewright(*command, "--trials", 1)
    before = records.read_bytes()
    assert "TMPDIR" in fusewright(*command, status=1, TMPDIR=tmp_path / "missing").stderr
    assert records.read_bytes() == before


def test_the_reference_of_the_tuner_has_a_time_limit(tmp_path):
    shapes = ("--shape", "8192,8192") * 2
    flags = ("--records", tmp_path / "r.jsonl", "--budget", 2, "--trial-seconds", 1)
    result = fusewright("tune", "op:matmul", *shapes, *flags, status=1)
    assert "its reference was stopped" in result.stderr


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"error_sets": {"test_data_set_7": []}}, '"test_data_set_7", which is no data set'),
        ({"rtol": "0.05"}, '"rtol" is "0.05" but must be a number'),
    ],
)
def test_a_faulty_case_file_is_refused(model, tmp_path, settings, cause):
    (tmp_path / "test_data_set_0").mkdir()
    (tmp_path / "case.json").write_text(json.dumps(settings))
    assert cause in fusewright("verify", tmp_path, status=1).stderr


@pytest.mark.parametrize("name", ["None", "-1", "*"])
def test_axes_of_unknown_size_are_not_one_size(tmp_path, name):
    path = save_model(tmp_path, "(float[a, b] x) => (float[a, b] y) { y = Neg(x) }")
    model = onnx.load(path)
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = name
    onnx.save(model, path)
    x = floats(2, 3)
    np.testing.assert_array_equal(run(path, {"x": x})[0], -x)


def test_odd_names_can_be_passed_and_are_printed_safely(model):
    proto = onnx.load(model)
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "a=b"
    proto.graph.node[0].name = "two\nlines\0"
    onnx.save(proto, model)
    np.testing.assert_array_equal(run(model, {"a=b": np.ones(1, np.float32)})[0], [2])
    assert r'"two\nlines\x00"' in fusewright("explain", model).stdout


def test_a_range_that_is_too_long_says_so(tmp_path):
    text = (
        "() => (float[n] y) <float a = {0}, float b = {1e30}, float c = {1}> { y = Range(a, b, c) }"
    )
    assert "is too long" in run(save_model(tmp_path, text), {}, status=1)


def test_external_data_in_a_hub_cache(model, tmp_path):
    proto = onnx.load(model)
    proto.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.array([2], np.float32), "w"))
    onnx.save(proto, model, save_as_external_data=True, location="data", size_threshold=0)
    snapshot = tmp_path / "hub/models--a--b/snapshots/1"
    snapshot.mkdir(parents=True)
    for name, folder in (("model.onnx", "ab"), ("data", "cd")):
        blob = tmp_path / "hub/blobs" / folder / "0123"
        blob.parent.mkdir(parents=True)
        blob.write_bytes((tmp_path / name).read_bytes())
        (snapshot / name).symlink_to(os.path.relpath(blob, snapshot))
    feed = {"x": np.ones(1, np.float32)}
    np.testing.assert_array_equal(run(snapshot / "model.onnx", feed)[0], [2])

    (snapshot / "data").unlink()
    (snapshot / "data").symlink_to(tmp_path / "data")
    assert "outside the model's folder" in run(snapshot / "model.onnx", feed, status=1)


@pytest.mark.unsanitized
def test_a_file_of_external_data_is_mapped_once(tmp_path):
    gigabyte, count = 1 << 30, 40
    with (tmp_path / "data").open("wb") as file:
        file.truncate(gigabyte)
    tensors = [numpy_helper.from_array(floats(4), f"w{i}") for i in range(count)]
    for number, tensor in enumerate(tensors):
        onnx.external_data_helper.set_external_data(tensor, "data", 16 * number, 16)
        tensor.ClearField("raw_data")
    x, y = (helper.make_tensor_value_info(name, 1, [4]) for name in "xy")
    node = helper.make_node("Sum", ["x", *(tensor.name for tensor in tensors)], ["y"])
    proto = helper.make_model(helper.make_graph([node], "g", [x], [y], tensors))
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    shell("prlimit", f"--as={8 * gigabyte}", COMMAND, "explain", tmp_path / "model.onnx")
