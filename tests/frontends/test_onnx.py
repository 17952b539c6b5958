import json

import numpy as np
import onnx
import pytest

from harness import check_against_oracle, floats, fusewright, input_flags, run, save_model

# Each has the input x, of shape [n, 4, 6].
CASES = {
    "slice": (20, """<int64[2] s = {1, -2}, int64[2] e = {9223372036854775807, -100},
                      int64[2] a = {0, -1}, int64[2] t = {2, -2}> {y = Slice(x, s, e, a, t)}"""),
    "old slice": (9, "{y = Slice<starts = [-2], ends = [100]>(x)}"),
    "split": (20, "{a, b = Split<axis = 2, num_outputs = 2>(x) y = Sub(a, b)}"),
    "old split": (11, "{a, y = Split<axis = 1, split = [1, 3]>(x)}"),
    "reshape": (20, "<int64[3] s = {0, -1, 3}> {y = Reshape(x, s)}"),
    "squeezing": (11, "{u = Unsqueeze<axes = [-1, 0]>(x) y = Squeeze<axes = [0]>(u)}"),
    "flatten": (20, "{y = Flatten<axis = -1>(x)}"),
    "expand": (20, "<int64[4] s = {2, 1, 1, 6}> {y = Expand(x, s)}"),
    "old softmax": (11, "{y = Softmax(x)}"),
    "softmax": (20, "{y = Softmax<axis = 1>(x)}"),
    "reduce": (20, "<int64[2] a = {0, -1}> {y = ReduceMean<keepdims = 0>(x, a)}"),
    "old reduce": (11, "{a = ReduceMax<axes = [1]>(x) b = ReduceMin(x) y = Sum(a, b, x)}"),
    "reduce nothing": (20, "{y = ReduceSum<noop_with_empty_axes = 1>(x)}"),
    "clip": (20, '<float high = {0.5}> {y = Clip(x, "", high)}'),
    "pow": (20, "<float p = {2}, int64 q = {3}> {a = Pow(x, p) y = Pow(a, q)}"),
    "gelu": (20, '{a = Gelu(x) y = Gelu<approximate = "tanh">(a)}'),
    "where": (20, "{n = Neg(x) c = Less(x, n) m = Max(x, n) y = Where(c, m, n)}"),
    "gemm": (20, """{f = Flatten(x) c = Constant<value_float = 3.0>()
                     y = Gemm<transA = 1, alpha = 0.5, beta = 2.0>(f, f, c)}"""),
    "layer norm": (20, """<float[6] s = {1, 2, 3, 4, 5, 6}>
                          {a, m, r = LayerNormalization(x, s, s) y = Sum(a, m, r)}"""),
    "dequantize": (20, """<float[4] s = {1, 2, 3, 4}, int8[4] z = {0, 1, -1, 5}>
                          {q = Cast<to = 3>(x) y = DequantizeLinear(q, s, z)}"""),
    "size as data": (20, "{s = Size(x) f = CastLike(s, x) y = Div(x, f)}"),
    "slice twice": (9, """{a = Slice<starts = [0], ends = [50]>(x)
                           y = Slice<starts = [0], ends = [3]>(a)}"""),
    "64-bit sizes": (20, """<int64 big = {1000000000000}>
                            {s = Size(x) p = Mul(s, big) y = Cast<to = 1>(p)}"""),
    "32-bit sizes": (20, """<int32[1] less = {-2}, int32[1] two = {2}, int32[1] zero = {0}>
                            {s = Shape<end = 1>(x) n = Cast<to = 6>(s) m = Add(n, less)
                             half = Div(m, two) y = Slice(x, half, n, zero)}"""),
    "constant of shape": (20, """{s = Shape<end = -1>(x)
                                  y = ConstantOfShape<value = float[1] {7}>(s)}"""),
    "conv": (20, """<float[2, 2, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[2] b = {1, -1}>
                    {y = Conv<group = 2, pads = [2, 0], dilations = [2],
                              strides = [2]>(x, w, b)}"""),
    "conv along a symbol": (20, """<float[1, 4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}>
                                   {t = Transpose<perm = [2, 1, 0]>(x)
                                    y = Conv<auto_pad = "SAME_LOWER", strides = [3]>(t, w)}"""),
    "transposed conv": (20, """<float[4, 1, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}>
                               {y = ConvTranspose<group = 2, strides = [3],
                                                  pads = [1, 0]>(x, w)}"""),
    "pool along a symbol": (20, """{t = Transpose<perm = [2, 1, 0]>(x)
                                    y = AveragePool<kernel_shape = [3], strides = [2],
                                                    pads = [1, 1], ceil_mode = 1>(t)}"""),
    "pad and crop": (20, """<int64[6] p = {0, -1, 2, 0, 2, -1}>
                            {y = Pad<mode = "reflect">(x, p)}"""),
    "resize a symbol": (20, """<float[3] s = {2.5, 1, 1}> {y = Resize(x, "", s)}"""),
    "resize by a third": (20, """<float[3] s = {1, 1, 0.33333334}>
                                 {y = Resize<coordinate_transformation_mode = "asymmetric",
                                             nearest_mode = "floor">(x, "", s)}"""),
    "sizes through floats": (20, """<float[3] f = {2, 1, 2}>
                                    {s = Shape(x) r = Cast<to = 1>(s) m = Mul(r, f) w = Floor(m)
                                     t = Cast<to = 7>(w) y = Resize(x, "", "", t)}"""),
    "range of a symbol": (20, """<float a = {1}, float step = {2.5}>
                                 {s = Size(x) b = Cast<to = 1>(s) y = Range(a, b, step)}"""),
    "top k": (20, "<int64[1] k = {3}> {y, i = TopK<axis = 1, largest = 0>(x, k)}"),
    "einsum": (20, '{y = Einsum<equation = "abc,dbc,abe->de">(x, x, x)}'),
    "old resize": (10, "<float[3] s = {2, 0.75, 1.5}> {y = Resize(x, s)}"),
    "power of halves": (20, """<int32 p = {2049}> {s = Sign(x) h = Cast<to = 10>(s) w = Pow(h, p)
                                                   y = Cast<to = 1>(w)}"""),
    "batch norm of a list": (20, """<int64[1] flat = {-1}, float[1] s = {2}>
        {r = Reshape(x, flat) y = BatchNormalization(r, s, s, s, s)}"""),
    "activations with parameters": (20, """<int64[3] sw = {1, 4, 6}, int64[3] sr = {1, 4, 1}>
        {w = ConstantOfShape<value = float[1] {0.5}>(sw)
         r = ConstantOfShape<value = float[1] {-0.7}>(sr)
         y = LSTM<hidden_size = 1, activations = ["HardSigmoid", "Tanh", "LeakyRelu"],
                  activation_alpha = [0.3, 0.1], activation_beta = [0.4]>(x, w, r)}"""),
    "old group norm": (18, """<float[2] s = {2, 3}, float[2] b = {1, 0}>
                              {y = GroupNormalization<num_groups = 2>(x, s, b)}"""),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_rule(tmp_path, name):
    opset, body = CASES[name]
    model = save_model(tmp_path, f"(float[n, 4, 6] x) => (float[] y) {body}", opset)
    for n in (1, 5):
        check_against_oracle(model, {"x": floats(n, 4, 6)})


def test_the_highest_of_two_opsets_counts(tmp_path):
    path = save_model(tmp_path, "(float[2, 3, 4] x) => (float[] y) {y = Softmax(x)}")
    feed = {"x": floats(2, 3, 4)}
    expected = run(path, feed)
    model = onnx.load(path)
    model.opset_import.add(domain="ai.onnx", version=11)
    onnx.save(model, path)
    np.testing.assert_array_equal(run(path, feed), expected)


def test_a_body_may_list_its_initializers_as_inputs(tmp_path):
    model = save_model(
        tmp_path,
        """(bool c, float[2] x) => (float[2] y) {
            y = If<then_branch = a (float[2] w) => (float[2] p) <float[2] w = {1, 2}>
                                   {p = Add(x, w)},
                   else_branch = b () => (float[2] q) {q = Neg(x)}>(c)
        }""",
    )
    x = floats(2)
    (y,) = run(model, {"c": np.array(True), "x": x})
    np.testing.assert_allclose(y, np.add(x, [1, 2]), rtol=1e-6)


def test_arithmetic_on_shapes_costs_no_kernel(tmp_path):
    """The way that PyTorch's TorchScript exporter writes a view and an indexing by pairs."""
    model = save_model(
        tmp_path,
        """(float[batch, 12] x) => (float[] y)
        <int64 zero = {0}, int64[1] front = {0}, int64[2] rest = {3, 4}, int64[1] two = {2},
         int64[2] first = {1, 2}, int64[2] second = {0, 3}> {
            shape = Shape(x)
            batch = Gather(shape, zero)
            listed = Unsqueeze(batch, front)
            target = Concat<axis = 0>(listed, rest)
            view = Reshape(x, target)
            again = Shape(view)
            width = Gather(again, two)
            scaled = Mul(first, width)
            pairs = Add(scaled, second)
            turned = Transpose<perm = [1, 2, 0]>(view)
            flat = Flatten<axis = 2>(turned)
            y = Gather(flat, pairs)
        }""",
    )
    assert json.loads(fusewright("explain", model, "--json").stdout)["kernels"] == 1
    for batch in (1, 7):
        check_against_oracle(model, {"x": floats(batch, 12)})


def test_dlrm_with_external_data(dlrm, dlrm_feed):
    report = json.loads(fusewright("explain", dlrm, "--json").stdout)
    assert report["kernels"] == 7
    assert {"ids0", "lookup25", "features"} <= set(report["groups"][2]["nodes"])
    assert all(refusal["nodes"] and refusal["reason"] for refusal in report["refused"])
    for batch in (1, 33):
        check_against_oracle(dlrm, dlrm_feed(batch))
    check_against_oracle(dlrm, dlrm_feed(5), "--no-fusion")
    assert run(dlrm, dlrm_feed(0))[0].shape == (0, 1)


def test_masked_matmul(tmp_path):
    model = save_model(
        tmp_path,
        """(float[rows, 3] a, float[3, 5] b, int32[words] mask) => (float[rows, 5] c)
           {c = sparseflow.MaskedMatMul<n = 1, m = 4>(a, b, mask)}""",
    )
    feed = {"a": floats(8, 3), "b": floats(3, 5), "mask": np.array([0x82], np.int32)}
    expected = feed["a"] @ feed["b"] * np.isin(np.arange(8), (1, 7))[:, None]
    np.testing.assert_allclose(run(model, feed)[0], expected, atol=1e-5)
    assert "block [1]" in run(model, feed | {"mask": np.array([0xC2], np.int32)}, status=1)
    assert "the mask is" in run(model, feed | {"mask": np.zeros(2, np.int32)}, status=1)


def test_a_shape_that_is_an_input(tmp_path):
    model = save_model(tmp_path, "(float[n] x, int64[2] s) => (float[] y) {y = Reshape(x, s)}")
    shape = {"s": np.array([-1, 3])}
    check_against_oracle(model, {"x": floats(6)} | shape)
    command = ("compile", model, "-o", tmp_path, "--name", "m")
    assert "--bind s=FILE" in fusewright(*command, status=1).stderr
    fusewright(*command, *input_flags(tmp_path, shape, "--bind"))
    assert "int64_t* s" not in (tmp_path / "m.h").read_text()


def test_an_initializer_can_be_overridden(tmp_path):
    model = save_model(
        tmp_path,
        "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> {y = Mul(x, w)}",
    )
    check_against_oracle(model, {"x": floats(2)})
    check_against_oracle(model, {"x": floats(2), "w": floats(2)})


def test_each_unsupported_op_has_one_line(tmp_path):
    model = save_model(
        tmp_path,
        """(float[2] x) => (float[2] y) {
            [one] a = Frobnicate(x)
            [two] b = example.Twist(a)
            [fine] c = Relu(b)
            [three] d = Frobnicate(c)
            [four] y = Softmax<colour = 1>(x)
        }""",
    )
    assert run(model, {"x": floats(2)}, status=1).splitlines()[1:] == [
        '  Frobnicate is not supported: 2 nodes, such as "one"',
        '  example::Twist is not supported: 1 node, "two"; a plug-in can define it',
        '  Softmax "four": attribute "colour" is not supported',
    ]


def test_a_model_and_its_data_may_be_links_into_one_folder(dlrm, dlrm_feed, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("dlrm.onnx", "data"):
        (snapshot / name).symlink_to(dlrm.parent / name)
    feed = dlrm_feed(2)
    np.testing.assert_array_equal(run(snapshot / "dlrm.onnx", feed)[0], run(dlrm, feed)[0])


def test_damaged_models_are_named(dlrm, dlrm_feed):
    def message():
        text = run(dlrm, dlrm_feed(1), status=1)
        assert len(text.splitlines()) == 1
        assert "dlrm.onnx" in text
        return text

    data = dlrm.parent / "data"
    data.write_bytes(data.read_bytes()[:5000])
    assert "which has only 5000" in message()
    data.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in message()
    data.unlink()
    assert "No such file" in message()
    (secret := dlrm.parent.parent / "secret").write_bytes(bytes(1 << 20))
    data.symlink_to(secret)
    assert "outside the model's folder" in message()

    model = onnx.load(dlrm, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../elsewhere"
    dlrm.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in message()

    for contents, cause in [
        (dlrm.read_bytes()[:1000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "another kind of file"),
        (b"", "empty"),
    ]:
        dlrm.write_bytes(contents)
        assert cause in message()


def test_a_decoder_step_with_a_cache(tmp_path):
    model = save_model(
        tmp_path,
        """(float[b, n, 16] q, float[b, n, 8] k, float[b, 2, past, 4] keys)
           => (float[] y, float[] all_keys, float[] all_values) {
            y, all_keys, all_values = Attention<is_causal = 1, q_num_heads = 4, kv_num_heads = 2>
                                          (q, k, k, "", keys, keys)
        }""",
        23,
    )
    for new, past in ((5, 0), (1, 5), (3, 20)):
        feed = {"q": floats(2, new, 16), "k": floats(2, new, 8), "keys": floats(2, 2, past, 4)}
        check_against_oracle(model, feed)


def test_the_extent_of_a_slice_of_a_slice_stays_small(tmp_path):
    slices = " ".join(f"v{i + 1} = Slice(v{i}, start, end)" for i in range(30))
    bounds = "<int64[1] start = {1}, int64[1] end = {-1}>"
    model = save_model(tmp_path, f"(float[n] v0) => (float[] v30) {bounds} {{ {slices} }}")
    check_against_oracle(model, {"v0": floats(67)})
