"""The ops of detectors, speech models and samplers, at sizes that ONNX's own cases do not reach."""

import ctypes

import numpy as np
import pytest

from harness import check_against_oracle, floats, fusewright, link_model, random, run, save_model

TARGETS = pytest.mark.parametrize("target", ["host", "gpu-emulator"])


@TARGETS
def test_non_max_suppression(tmp_path, target):
    model = save_model(
        tmp_path,
        """(float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] least)
        => (int64[] y) <float[1] iou = {0.3}>
        {y = NonMaxSuppression(boxes, scores, most, iou, least)}""",
    )
    for count, most, least in (300, 2**62, 0), (300, 5, -9), (40, 9, 9), (1, 1, -9), (7, 0, 0):
        # Rounding makes ties.
        feed = {"boxes": floats(2, count, 4), "scores": floats(2, 3, count).round(1)}
        feed |= {"most": np.int64([most]), "least": np.float32([least])}
        check_against_oracle(model, feed, "--target", target)


@pytest.mark.parametrize("attributes", ["sampling_ratio = 0", "sampling_ratio = 2", 'mode = "max"'])
def test_roi_align_of_regions_that_leave_the_image(tmp_path, attributes):
    model = save_model(
        tmp_path,
        f"""(float[2, 19, h, w] x, float[n, 4] rois, int64[n] images) => (float[] y)
        {{y = RoiAlign<output_height = 3, output_width = 2, {attributes}>(x, rois, images)}}""",
    )
    corners = floats(50, 2) * 8
    rois = np.concatenate([corners, corners + np.exp(2 * floats(50, 2)).clip(0, 200)], 1)
    feed = {"x": floats(2, 19, 9, 7), "rois": rois, "images": random.integers(2, size=50)}
    check_against_oracle(model, feed)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_far_outside(tmp_path, mode, padding):
    model = save_model(
        tmp_path,
        f"""(float[n, 5, h, w] x, float[n, 9, 20, 2] grid) => (float[] y)
        {{y = GridSample<mode = "{mode}", padding_mode = "{padding}">(x, grid)}}""",
    )
    check_against_oracle(model, {"x": floats(2, 5, 6, 7), "grid": floats(2, 9, 20, 2) * 1.5})


def test_deform_conv_in_groups(tmp_path):
    model = save_model(
        tmp_path,
        """(float[n, 12, 9, 8] x, float[4, 6, 3, 2] w, float[n, 36, 5, 6] o, float[n, 18, 5, 6] m)
        => (float[] y) {y = DeformConv<group = 2, offset_group = 3, strides = [2, 1],
            dilations = [1, 2], pads = [1, 0, 1, 0]>(x, w, o, "", m)}""",
    )
    feed = {"x": floats(2, 12, 9, 8), "w": floats(4, 6, 3, 2)}
    check_against_oracle(model, feed | {"o": floats(2, 36, 5, 6), "m": floats(2, 18, 5, 6)})


@pytest.mark.parametrize(
    ("declared", "lengths"),
    [(400, [400]), (2 * 131, [262]), (1 << 15, [1 << 15]), ("n", [1, 2, 37, 1000])],
)
def test_dft_of_any_length(tmp_path, declared, lengths):
    model = save_model(
        tmp_path,
        f"""(double[3, {declared}, 2] x) => (double[] y, double[] back)
        {{y = DFT(x) back = DFT<inverse = 1>(y)}}""",
    )
    for length in lengths:
        x = random.standard_normal((3, length, 2))
        y, back = run(model, {"x": x})
        np.testing.assert_allclose(y @ [1, 1j], np.fft.fft(x @ [1, 1j]), atol=1e-10)
        np.testing.assert_allclose(back, x, atol=1e-12)


@TARGETS
def test_stft(tmp_path, target):
    model = save_model(
        tmp_path,
        """(float[b, n, 1] x) => (float[] y) <int64 step = {160}, int64 size = {400}>
        {w = HannWindow(size) y = STFT(x, step, w)}""",
    )
    x = floats(2, 1000, 1)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 400, 1)[:, ::160]
    (y,) = run(model, {"x": x}, "--target", target)
    np.testing.assert_allclose(y @ [1, 1j], np.fft.rfft(frames * np.hanning(401)[:-1]), atol=1e-4)


@pytest.mark.parametrize("attributes", ["sorted = 0", "axis = 1", "axis = 0, sorted = 0"])
def test_unique(tmp_path, attributes):
    outputs = "(int64[] y, int64[] first, int64[] inverse, int64[] counts)"
    text = f"(int64[n, m] x) => {outputs} {{y, first, inverse, counts = Unique<{attributes}>(x)}}"
    for shape in (40, 3), (3, 40), (1, 1):
        check_against_oracle(save_model(tmp_path, text), {"x": random.integers(-1, 2, shape)})


def test_random_numbers_have_their_distributions(tmp_path):
    model = save_model(
        tmp_path,
        """(float[n] p) => (float[] a, float[] b, double[] u, float[] coin, int32[] pick)
        <float[1, 4] logits = {0, -1000, 1.0986123, -1000}> {
            a = RandomNormalLike<mean = 3.0, scale = 2.0>(p) b = RandomNormalLike(p)
            u = RandomUniform<shape = [100000], low = -1.0, dtype = 11>() coin = Bernoulli(p)
            pick = Multinomial<sample_size = 100000>(logits)}""",
    )
    feed = {"p": np.full(100_000, 0.2, np.float32)}
    a, b, u, coin, pick = run(model, feed)
    moments = [
        a.mean(),
        a.std(),
        (b**4).mean() / 3,
        np.corrcoef(a, b)[0, 1],
        np.corrcoef(b[1:], b[:-1])[0, 1],
    ]
    np.testing.assert_allclose(moments, [3, 2, 1, 0, 0], atol=0.04)
    np.testing.assert_allclose(np.histogram(u, 10, (-1, 1))[0], 10_000, rtol=0.05)
    np.testing.assert_allclose(coin.mean(), 0.2, atol=0.01)
    np.testing.assert_allclose(np.bincount(pick[0], minlength=4), [25_000, 0, 75_000, 0], rtol=0.03)
    np.testing.assert_array_equal(run(model, feed, "--target", "gpu-emulator")[2], u)


def test_each_call_and_each_iteration_draws_anew_and_a_new_context_starts_again(tmp_path):
    model = save_model(
        tmp_path,
        """(float[4] x) => (float[3, 4] y) <int64 trips = {3}> {
        y = Loop(trips, "") <body = b (int64 i, bool c) => (bool d, float[4] r)
            {d = Identity(c) r = RandomUniformLike<seed = 7.0>(x)}>}""",
    )
    fusewright("verify", model)
    library, handle = link_model(model), ctypes.c_void_p()
    assert library.m_open(bytes(tmp_path / "m.weights"), ctypes.byref(handle)) == 0
    draws = np.zeros((2, 2, 3, 4), np.float32)
    for calls in draws:
        context = ctypes.c_void_p()
        assert library.m_create_context(handle, ctypes.byref(context)) == 0
        for y in calls:
            assert library.m_run(context, floats(4).ctypes, y.ctypes) == 0
    np.testing.assert_array_equal(draws[0], draws[1])
    assert len(np.unique(draws[0])) == draws[0].size


@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_sine_and_cosine_are_within_three_ulps_everywhere(tmp_path, op):
    anything = random.integers(2**32, size=200_000, dtype=np.uint32).view(np.float32)
    zeros = np.float32(np.arange(-50_000, 50_000) * np.pi / 2)
    x = np.concatenate([anything, zeros, floats(100_000) * 4, np.float32([0, -0.0, np.inf])])
    (y,) = run(save_model(tmp_path, f"(float[n] x) => (float[n] y) {{y = {op}(x)}}"), {"x": x})
    with np.errstate(invalid="ignore"):
        exact = getattr(np, op.lower())(x.astype(np.float64))
    finite = np.isfinite(x)
    assert np.isnan(y[~finite]).all()
    assert (abs(y - exact) <= 3 * np.spacing(abs(exact).astype(np.float32)))[finite].all()
    assert (np.signbit(y) == np.signbit(exact))[finite].all()


@pytest.mark.parametrize(
    ("taps", "attributes"),
    [
        ("4, 6", "strides = [2, 3], pads = [1, 4, 3, 0]"),
        ("3, 5", "strides = [2, 3], pads = [1, 0, 1, 2], output_padding = [1, 2]"),
        ("3, 2", "strides = [2, 1], group = 2"),
    ],
)
def test_a_transposed_convolution_by_phases(tmp_path, taps, attributes):
    filters = 6 if "group" in attributes else 3
    model = save_model(
        tmp_path,
        f"""(float[n, 4, h, w] x, float[4, 3, {taps}] k, float[{filters}] b) => (float[] y)
        {{y = ConvTranspose<{attributes}>(x, k, b)}}""",
    )
    weights = floats(4, 3, *map(int, taps.split(",")))
    for shape in (2, 4, 5, 7), (1, 4, 2, 1):
        check_against_oracle(model, {"x": floats(*shape), "k": weights, "b": floats(filters)})


@pytest.mark.parametrize(
    ("dtype", "largest", "target"),
    [("float", 1, "host"), ("double", 0, "host"), ("float", 0, "gpu-emulator")],
)
@pytest.mark.parametrize("k", [1, 8, 20, 700])
def test_the_top_k_of_long_rows_keeps_the_order_of_ties(tmp_path, dtype, largest, target, k):
    model = save_model(
        tmp_path,
        f"""({dtype}[3000, n] x) => ({dtype}[] y, int64[] at) <int64[1] k = {{{k}}}>
        {{y, at = TopK<axis = 0, largest = {largest}>(x, k)}}""",
    )
    x = floats(3000, 2).round(1).astype({"float": np.float32, "double": np.float64}[dtype])
    x[[5, 77], 0] = np.inf, -np.inf
    y, at = run(model, {"x": x}, "--target", target)
    np.testing.assert_array_equal(at, np.argsort(-x if largest else x, 0, kind="stable")[:k])
    np.testing.assert_array_equal(y, np.take_along_axis(x, at, 0))


@pytest.mark.parametrize(
    ("dtype", "length", "k", "target"),
    [
        ("float", 128, 20, "host"),
        ("float", 37, 37, "gpu-emulator"),
        ("double", 21, 3, "host"),
        ("int64", 50, 0, "host"),
        ("int64", 1, 1, "host"),
        ("float", 129, 100, "host"),
        ("float", 129, 64, "host"),
        ("float", 1021, 20, "host"),
    ],
)
def test_the_top_k_of_many_rows(tmp_path, dtype, length, k, target):
    model = save_model(
        tmp_path,
        f"""({dtype}[n, {length}] x) => ({dtype}[] y, int64[] at) <int64[1] k = {{{k}}}>
        {{y, at = TopK<largest = 0>(x, k)}}""",
    )
    x = (floats(70, length) * 9).round().astype("float32" if dtype == "float" else dtype)
    if dtype != "int64":
        x[0], x[1, ::3], x[2, ::2] = np.nan, np.nan, np.inf
    y, at = run(model, {"x": x}, "--target", target)
    np.testing.assert_array_equal(at, np.argsort(x, 1, kind="stable")[:, :k])
    np.testing.assert_array_equal(y, np.take_along_axis(x, at, 1))


def test_the_top_k_of_rows_whose_length_and_k_come_with_the_call(tmp_path):
    model = save_model(
        tmp_path, "(float[3, n] x, int64[1] k) => (float[] y, int64[] at) {y, at = TopK(x, k)}"
    )
    for length, k in (500, 20), (9, 9), (9, 8), (9, 0), (1, 1):
        check_against_oracle(model, {"x": floats(3, length).round(1), "k": np.int64([k])})


@TARGETS
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape = [7, 5], pads = [3, 0, 1, 2]",
        "kernel_shape = [9, 9], strides = [2, 3], pads = [1, 2, 1, 2], ceil_mode = 1",
        'kernel_shape = [6, 6], auto_pad = "SAME_LOWER"',
    ],
)
def test_a_pool_with_a_large_window(tmp_path, op, window, target):
    model = save_model(tmp_path, f"(float[2, 3, h, w] x) => (float[] y) {{y = {op}<{window}>(x)}}")
    check_against_oracle(model, {"x": floats(2, 3, 14, 23)}, "--target", target)


@pytest.mark.parametrize("sizes", ["2, 3, 21, 8", "2, 3, 4, 40", "2, 3, 21, 40", "2, 3, 4, 8"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_resize_grows_some_axes_and_shrinks_others(tmp_path, mode, sizes):
    model = save_model(
        tmp_path,
        f"""(float[2, 3, 9, 17] x) => (float[] y) <int64[4] sizes = {{{sizes}}}>
        {{y = Resize<mode = "{mode}">(x, "", "", sizes)}}""",
    )
    check_against_oracle(model, {"x": floats(2, 3, 9, 17)})


@pytest.mark.parametrize("axis", [1, 3])
@pytest.mark.parametrize("flags", ["exclusive = 0", "exclusive = 1, reverse = 1"])
def test_a_scan_is_right_at_the_ends_of_its_blocks(tmp_path, flags, axis):
    model = save_model(
        tmp_path,
        f"""(float[2, n, 3, w] x) => (float[] y) <int64 axis = {{{axis}}}>
        {{y = CumSum<{flags}>(x, axis)}}""",
    )
    for steps, width in (1, 1), (5, 37), (3, 801), (2, 2051):
        check_against_oracle(model, {"x": floats(2, steps, 3, width).round()})


def test_a_signal_through_one_filter(tmp_path):
    model = save_model(
        tmp_path,
        "(float[2, 3, n] x, float[1, 3, 9] w) => (float[] y) {y = Conv<pads = [4, 1]>(x, w)}",
    )
    for length in 4, 101:
        check_against_oracle(model, {"x": floats(2, 3, length), "w": floats(1, 3, 9)})


def test_verify_draws_inputs_where_a_lookup_has_a_size_from_data(tmp_path):
    model = save_model(
        tmp_path,
        """(float[40] x, int64[3] ids) => (float[] y) {
            kept = NonZero(x) at = Transpose(kept) values = GatherND(x, at) y = Gather(values, ids)
        }""",
    )
    assert "matches" in fusewright("verify", model).stdout
