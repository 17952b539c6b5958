"""Graphs inside nodes, functions, and sizes that depend on data."""

import json
import resource

import numpy as np
import onnx
import pytest
from onnx import helper

from harness import (
    BUILD,
    check_against_oracle,
    floats,
    fusewright,
    oracle,
    run,
    save_model,
    save_nodes,
    shell,
)


def kernels(model):
    return json.loads(fusewright("explain", model, "--json").stdout)["kernels"]


def test_an_if_inside_a_loop_with_a_run_time_trip_count(tmp_path):
    model = save_model(
        tmp_path,
        """(float[n, 3] x, int64 steps) => (float[n, 3] y, float[k] sums)
        <float zero = {0}, bool yes = {1}> {
            y, sums = Loop(steps, yes, x) <body = step (int64 i, bool go, float[n, 3] before)
                                                    => (bool again, float[n, 3] after, float sum) {
                again = Identity(go)
                sum = ReduceSum<keepdims = 0>(before)
                positive = Greater(sum, zero)
                after = If(positive) <
                    then_branch = a () => (float[n, 3] less) {
                        number = Cast<to = 1>(i)
                        less = Sub(before, number)
                    },
                    else_branch = b () => (float[n, 3] more) {
                        size = Abs(x)
                        more = Add(before, size)
                    }>
            }>
        }""",
    )
    for batch, steps in ((2, 6), (5, 1)):
        check_against_oracle(model, {"x": floats(batch, 3), "steps": np.array(steps)})
    x = floats(2, 3)
    y, sums = run(model, {"x": x, "steps": np.array(0)})
    assert np.array_equal(y, x)
    assert sums.shape == (0,)
    dump = fusewright("explain", model, "--dump").stdout
    assert dump.index("high-level") < dump.index("mid-level") < dump.index("broadcast_to")


def test_a_branch_that_shapes_rule_out_is_never_imported(tmp_path):
    model = save_model(
        tmp_path,
        """(float[n, 3] x) => (float[n, 3] y) <int64[1] one = {1}> {
            width = Shape<start = 1>(x)
            single = Equal(width, one)
            y = If(single) <then_branch = a () => (float[n] s) {s = Squeeze(x, one)},
                            else_branch = b () => (float[n, 3] t) {t = Neg(x)}>
        }""",
    )
    x = floats(2, 3)
    assert np.array_equal(run(model, {"x": x})[0], -x)


def test_scan_along_other_axes_and_backwards(tmp_path):
    model = save_model(
        tmp_path,
        """(float[2] start, float[2, n] a, float[n, 2] b) => (float[2] end, float[2, n] all) {
            end, all = Scan(start, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
                scan_input_directions = [0, 1], scan_output_axes = [1],
                scan_output_directions = [1],
                body = step (float[2] s, float[2] p, float[2] q) => (float[2] t, float[2] u) {
                    m = Mul(s, p)
                    t = Add(m, q)
                    u = Neg(t)
                }>
        }""",
    )
    check_against_oracle(model, {"start": floats(2), "a": floats(2, 5), "b": floats(5, 2)})


@pytest.mark.parametrize(
    ("layer", "more"),
    [("LSTM", ""), ("GRU", ""), ("GRU", ", linear_before_reset = 1"), ("RNN", "")],
)
def test_recurrent_layers_with_lengths(tmp_path, layer, more):
    rows = {"LSTM": 12, "GRU": 9, "RNN": 3}[layer]
    model = save_model(
        tmp_path,
        f"""(float[n, 2, 4] x, float[2, {rows}, 4] w, float[2, {rows}, 3] r, float[2, {2 * rows}] b,
             int32[2] lengths) => (float[] y, float[] h)
            {{y, h = {layer}<hidden_size = 3, direction = "bidirectional"{more}>
                           (x, w, r, b, lengths)}}""",
    )
    weights = {"w": floats(2, rows, 4), "r": floats(2, rows, 3), "b": floats(2, 2 * rows)}
    check_against_oracle(model, {"x": floats(5, 2, 4), "lengths": np.int32([5, 2])} | weights)


@pytest.mark.parametrize(("layer", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_both_directions_of_a_layer_with_weights_at_every_small_batch(tmp_path, layer, gates):
    hidden, rows = 40, 40 * gates
    shapes = {"w": (2, rows, 7), "r": (2, rows, hidden), "b": (2, 2 * rows)}
    weights = {name: floats(*shape) / 8 for name, shape in shapes.items()}
    attributes = {"hidden_size": hidden, "direction": "bidirectional"}
    node = helper.make_node(layer, ["x", *weights], ["y", "h"], **attributes)
    model = save_nodes(tmp_path, [node], {"x": floats(6, 1, 7)}, weights, ["y", "h"])
    proto = onnx.load(model)
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "n"
    onnx.save(proto, model)
    for batch in *range(1, 12), 17:
        check_against_oracle(model, {"x": floats(6, batch, 7)}, "--threads", 2)


def test_both_directions_of_a_layer_whose_batch_comes_first(tmp_path):
    def outputs(layout, x):
        model = save_model(
            tmp_path,
            f"""(float[a, b, 4] x, float[2, 12, 4] w, float[2, 12, 3] r)
            => (float[] y, float[] h, float[] c) {{y, h, c = LSTM<hidden_size = 3,
                direction = "bidirectional", layout = {layout}>(x, w, r)}}""",
        )
        return (run if layout else oracle)(model, {"x": x} | weights)

    x, weights = floats(5, 7, 4), {"w": floats(2, 12, 4), "r": floats(2, 12, 3)}
    for got, expected in zip(outputs(1, x.swapaxes(0, 1).copy()), outputs(0, x), strict=True):
        np.testing.assert_allclose(got, np.moveaxis(expected, -2, 0), 1e-4, 1e-5, strict=True)


def test_sizes_that_depend_on_data_need_no_binding(tmp_path):
    model = save_model(
        tmp_path,
        """(float[n, 4] x) => (float[] tail, float[] kept, int64[] places)
        <int64[1] zero = {0}, int64[1] end = {99}, float bar = {0}> {
            sums = ReduceSum<keepdims = 0>(x, zero)
            best = ArgMax(sums)
            start = Neg(best)
            tail = Slice(x, start, end, zero)
            mask = Greater(x, bar)
            places = NonZero(mask)
            pairs = Transpose(places)
            kept = GatherND(x, pairs)
        }""",
    )
    for x in (floats(7, 4), floats(1, 4), -np.abs(floats(3, 4))):
        check_against_oracle(model, {"x": x})
    fusewright("compile", model, "-o", tmp_path, "--name", "m")


def test_a_reshape_whose_target_is_chosen_at_run_time(tmp_path):
    model = save_model(
        tmp_path,
        """(float[n, 6] x, bool c) => (float[] y) <int64[2] a = {-1, 2}, int64[2] b = {0, -1}> {
            target = Where(c, a, b)
            y = Reshape(x, target)
        }""",
    )
    for choice in (True, False):
        check_against_oracle(model, {"x": floats(4, 6), "c": np.array(choice)})


def test_what_never_runs_cannot_fail(tmp_path):
    model = save_model(
        tmp_path,
        """(float[1] x, bool c) => (float[k] y)
        <float[0] none = {}, int64 trips = {3}, int64 zero = {0}, float[1] table = {1},
         int64[1] bad = {7}> {
            y = Loop(trips, "", none) <body = step (int64 i, bool go, float[k] s)
                                                => (bool again, float[j] t) {
                again = Identity(go)
                later = Greater(i, zero)
                next = If(later) <
                    then_branch = a () => (float[1] p) {m = ArgMax(s) p = Cast<to = 1>(m)},
                    else_branch = b () => (float[1] q) {
                        q = If(c) <then_branch = d () => (float[1] r) {r = Gather(table, bad)},
                                   else_branch = e () => (float[1] u) {u = Neg(x)}>
                    }>
                t = Concat<axis = 0>(s, next)
            }>
        }""",
    )
    feed = {"x": np.float32([2]), "c": np.array(False)}
    assert run(model, feed)[0].tolist() == [-2, 0, 1]
    assert "id 7" in run(model, feed | {"c": np.array(True)}, status=1)


def test_local_functions(tmp_path):
    model = save_model(
        tmp_path,
        """(float[n] x) => (float[n] y) {
            a = example.Twice<slope = 0.5>(x)
            y = example.Twice(a, x)
        }
        <domain: "example", opset_import: ["": 20, "example": 1]>
        Twice <slope: float = 0.25> (p, low) => (r) {
            q = example.Once<rate: float = @slope>(p)
            clipped = Clip(q, "", "")
            r = example.Once(clipped)
        }
        <domain: "example", opset_import: ["": 20]>
        Once <rate> (p) => (q) { q = LeakyRelu<alpha: float = @rate>(p) }""",
    )
    (y,) = run(model, {"x": np.float32([-1e6, 3])})
    np.testing.assert_allclose(y, [-1e6 * 0.5 * 0.01 * 0.25 * 0.01, 3], rtol=1e-6)
    assert kernels(model) == 1


def test_a_function_that_calls_itself_is_refused(tmp_path):
    model = save_model(
        tmp_path,
        """(float[2] x) => (float[2] y) { y = example.Again(x) }
        <domain: "example", opset_import: ["example": 1]>
        Again (p) => (q) { q = example.Again(p) }""",
    )
    assert "nested more than 64 deep" in run(model, {"x": floats(2)}, status=1)


def test_unsupported_nodes_inside_graphs_are_listed_too(tmp_path):
    model = save_model(
        tmp_path,
        """(float[2] x) => (float[2] y) {
            [one] c = Frobnicate(x)
            y = If(c) <then_branch = a () => (float[2] s) {[two] s = Twist(x)},
                       else_branch = b () => (float[2] t) {t = Neg(x)}>
        }""",
    )
    assert run(model, {"x": floats(2)}, status=1).splitlines()[1:] == [
        '  Frobnicate is not supported: 1 node, "one"',
        '  Twist is not supported: 1 node, "two"',
    ]


BAG_HEADER = """(float[5, 3] table, int64[count] ids, int64[bags] offsets) => (float[] y)
    <int64 zero = {0}, int64 one = {1}, int64[1] front = {0}, int64[1] second = {1},
     int64[1] two = {2}, int64[1] flat = {-1}, int64[1] last = {9223372036854775807},
     float[1, 3] nothing = {0, 0, 0}, bool yes = {1}> {
        count = Shape(ids)
        bounds = Concat<axis = 0>(offsets, count)
        bags = Size(offsets)
"""
# The forms of PyTorch's two exporters.
BAG_LOOPS = {
    "torchscript": """
        ends = Slice(bounds, second, last, front, second)
        y = Loop(bags, yes) <body = step (int64 i, bool go) => (bool again, float[3] row) {
            a = Gather(bounds, i)
            b = Gather(ends, i)
            start = Unsqueeze(a, front)
            end = Unsqueeze(b, front)
            bag = Slice(ids, start, end, front)
            rows = Gather(table, bag)
            row = ReduceSum<keepdims = 0>(rows, front)
            again = Cast<to = 9>(yes)
        }>
    }""",
    "dynamo": """
        all = Gather(table, ids)
        none = SequenceEmpty()
        any = Less(zero, bags)
        list, done = Loop("", any, none, zero) <body = step (int64 k, bool go, so_far, int64 i)
                                                          => (bool again, longer, int64 next) {
            at = Reshape(i, flat)
            a = Add(at, second)
            b = Add(at, two)
            start = Slice(bounds, at, a)
            end = Slice(bounds, a, b)
            empty = Equal(start, end)
            row = If(empty) <then_branch = p () => (float[1, 3] s) {s = Identity(nothing)},
                             else_branch = q () => (float[1, 3] t) {
                                 rows = Slice(all, start, end)
                                 t = ReduceSum(rows, front)
                             }>
            longer = SequenceInsert(so_far, row)
            next = Add(i, one)
            again = Less(next, bags)
        }>
        y = ConcatFromSequence<axis = 0>(list)
    }""",
}


def bag_feed():
    return {"table": floats(5, 3), "ids": np.array([4, 0, 1, 1]), "offsets": np.array([0, 3, 3])}


@pytest.mark.parametrize("exporter", BAG_LOOPS)
def test_an_embedding_bag_is_one_kernel(tmp_path, exporter):
    model = save_model(tmp_path, BAG_HEADER + BAG_LOOPS[exporter])
    assert kernels(model) == 1
    check_against_oracle(model, bag_feed())


def test_a_loop_that_is_nearly_a_bag_stays_a_loop(tmp_path):
    loop = BAG_LOOPS["torchscript"].replace("Slice(ids, start, end", "Slice(ids, front, end")
    model = save_model(tmp_path, BAG_HEADER + loop)
    assert kernels(model) > 1
    check_against_oracle(model, bag_feed())


@pytest.mark.parametrize("ops", [("Tanh", "Add", "Softmax", "Mul"), ("Transpose", "Flatten")])
def test_a_deep_graph_needs_no_deep_stack(tmp_path, ops):
    nodes = []
    for i in range(10_000):
        op = ops[i % len(ops)]
        second = [f"v{i // 2}"] if op in ("Add", "Mul") else []
        nodes.append(helper.make_node(op, [f"v{i}", *second], [f"v{i + 1}"]))
    ports = ([helper.make_tensor_value_info(name, 1, ["n", 8])] for name in ("v0", "v10000"))
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", *ports)), tmp_path / "model.onnx")
    limit = f"--stack={2**20}:{resource.getrlimit(resource.RLIMIT_STACK)[1]}"
    result = shell("prlimit", limit, BUILD / "bin/fusewright", "explain", tmp_path / "model.onnx")
    assert "kernel" in result.stdout.splitlines()[0]


def test_nodes_may_come_in_any_order_but_not_in_a_cycle(tmp_path):
    text = """(float[3] x, bool c) => (float[] y) {
        y = If(c) <then_branch = t () => (float[] z) {z = Mul(local, late)  local = Neg(x)},
                   else_branch = e () => (float[] w) {w = Identity(x)}>
        late = Add(early, x)
        early = Relu(%s)
    }"""
    feed = {"x": np.float32([1, -2, 3]), "c": np.array(True)}
    np.testing.assert_array_equal(run(save_model(tmp_path, text % "x"), feed)[0], [-2, -4, -18])
    assert "is used before it is defined" in run(save_model(tmp_path, text % "y"), feed, status=1)
