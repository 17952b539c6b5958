"""The report, the assertions on it, and the flags that steer fusion."""

import json
import re

import numpy as np
import onnx
import pytest

from harness import floats, fusewright, run, save_model


@pytest.fixture
def block(tmp_path):
    return save_model(
        tmp_path,
        """(float[n, 2, 5] x) => (float[n, 2, 5] y)
        <float[2, 2, 1] w = {1, 2, 3, 4}, float[2] s = {1, 2}> {
            [conv] a = Conv(x, w)
            [norm] b = BatchNormalization(a, s, s, s, s)
            [relu] c = Relu(b)
            [log] d = Log(c)
            [softmax] y = Softmax(d)
        }""",
    )


@pytest.fixture
def lookups(tmp_path):
    return save_model(
        tmp_path,
        """(float[3, 2] t, float[4, 5] u, int64[n] i) => (float[n, 7] y) {
            a = Gather(t, i)
            b = Gather(u, i)
            [join] y = Concat<axis = -1>(a, b)
        }""",
    )


def report(model, *flags, **options):
    return json.loads(fusewright("explain", model, "--json", *flags, **options).stdout)


def test_the_report_has_patterns_scores_savings_and_refusals(block):
    found = report(block, "--dim", "n=3")
    first = found["groups"][0]
    assert (first["pattern"], first["nodes"]) == ("convolution", ["conv", "norm", "relu", "log"])
    assert 50 < first["score"] <= 100
    assert first["launches_saved"] == 3
    assert first["bytes_saved"] == 3 * 2 * (3 * 2 * 5 * 4)
    assert first["warnings"] == ['log "log" may be numerically unstable']
    assert [refusal["nodes"] for refusal in found["refused"]] == [["log", "softmax"]]
    assert report(block)["groups"][0]["bytes_saved"] == "240 * n"
    assert "saves 3 launches and 240 * n bytes" in fusewright("explain", block).stdout


@pytest.mark.parametrize(
    ("flags", "groups"),
    [
        ("", [4, 1]),
        ("--no-fusion", [1] * 5),
        ("--max-fusion-ops 2", [3, 2]),
        ("--max-fusion-ops 2 --no-batch-norm-folding", [2, 2, 1]),
        ("--max-fusion-ops 2 --aggressiveness conservative", [2, 2, 1]),
        ("--min-benefit-score 100", [2, 1, 1, 1]),
        ("--no-conv-activation-fusion", [2, 3]),
    ],
)
def test_each_option_is_a_flag(block, flags, groups):
    assert [len(group["nodes"]) for group in report(block, *flags.split())["groups"]] == groups


def test_assertions_set_the_exit_status(block):
    fusewright("explain", block, "--max-kernels", 2, "--must-fuse", "conv,relu,log")
    failed = fusewright(
        "explain", block, "--max-kernels", 1, "--must-fuse", "conv,softmax", status=1
    )
    assert failed.stdout.startswith("2 kernels")
    assert "there are 2 kernels, and --max-kernels is 1" in failed.stderr
    assert '"softmax" is in group 2; log -> softmax: ' in failed.stderr
    assert '"rleu"' in fusewright("explain", block, "--must-fuse", "conv,rleu", status=1).stderr
    fusewright("explain", block, "--must-fuse", "conv", status=2)
    fusewright("explain", block, "--json", "--graphviz", status=2)


def test_one_kernel_in_detail(block):
    result = fusewright("explain", block, "--kernel", 1, "--dim", "n=200")
    assert result.stderr == ""
    text = result.stdout
    for part in ("unpadded_conv(", "tile_rows = ", "loop nest", "vectorized"):
        assert part in text
    assert "there are 2" in fusewright("explain", block, "--kernel", 3, status=1).stderr


def test_the_picture_boxes_the_groups_and_keeps_names_as_text(block):
    model = onnx.load(block)
    model.graph.node[2].name = 'a"]; x\\N\n&lt;'
    onnx.save(model, block)
    dot = fusewright("explain", block, "--graphviz").stdout
    assert len(re.findall("subgraph cluster_", dot)) == 2
    assert r'[label="a\"]; x\\N &amp;lt;"]' in dot
    assert dot.count("color=red") == 1


def test_the_environment_turns_gather_concat_off_and_traces_it(lookups):
    assert report(lookups)["kernels"] == 1
    assert report(lookups, FUSEWRIGHT_DISABLE_GATHER_CONCAT_FUSION=1)["kernels"] == 3
    assert report(lookups, FUSEWRIGHT_DISABLE_GATHER_CONCAT_FUSION=0)["kernels"] == 1
    assert fusewright("explain", lookups, FUSEWRIGHT_TRACE_GATHER_CONCAT_FUSION=1).stderr == (
        'gather-concat "join": 2 gathers, gather axis 0, concat axis 1, output f32[n, 7]\n'
    )


def test_the_policy_for_bad_ids(lookups):
    feed = {"t": floats(3, 2), "u": floats(4, 5), "i": np.array([3])}
    assert "id 3" in run(lookups, feed, status=1)
    for policy, row in (("zeros", np.zeros(2)), ("clamp", feed["t"][2])):
        (y,) = run(lookups, feed, "--bad-ids", policy)
        assert np.array_equal(y[0], np.concatenate([row, feed["u"][3]]))
