"""The Python module, as the build leaves it."""

import pickle
import sys

import fusewright
import numpy as np
import pytest

from harness import ROOT, floats, save_model, shell


def layer(weights):
    graph = fusewright.Graph()
    x = graph.input("x", "f32", ["n", 3])
    rows = x.call("concat", 2 - x, axis=0) @ weights
    assert rows.shape == (2 * fusewright.Dim("n"), 5)
    graph.output("y", graph.call("where", rows > 0, rows / 2, 0))
    return graph


def expected(x, weights):
    return np.maximum(np.concatenate([x, 2 - x]) @ weights, 0) / 2


def test_a_graph_keeps_its_constants_as_they_were_given():
    weights, x = floats(3, 5), floats(4, 3)
    wanted, graph = expected(x, weights), layer(weights)
    weights[:] = 0
    model = fusewright.compile(graph)
    assert model.inputs == {"x": "f32[n, 3]"}
    for got in (model(x), model(x=x), model({"x": x})):
        np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_control_flow():
    graph = fusewright.Graph()
    x, trips = graph.input("x", "i64", [2]), graph.input("trips", "i64", [])
    (last,), (all_of,) = graph.loop(
        [x], lambda i, state: ([state[0] * 2 + i], state, None), trips=graph.measure(trips)
    )
    graph.output("all", all_of)
    graph.output("last", graph.branch(trips > 2, lambda: [last], lambda: [-last])[0])
    model = fusewright.compile(graph)
    assert [each.tolist() for each in model(np.int64([1, 0]), np.int64(2))] == [
        [[1, 0], [2, 0]],
        [-5, -1],
    ]


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda x: x @ x, "matmul"),
        (lambda x: x.call("no_such_op"), "no_such_op"),
        (lambda x: x.call("softmax", axes=1), "axes"),
        (lambda x: x.cast("i32") * 0.5, "0.5 is no i32"),
        (lambda x: x + fusewright.Graph().input("y", "f32", []), "graph"),
    ],
)
def test_a_mistake_is_refused_as_the_node_is_added(build, words):
    with pytest.raises(fusewright.Error, match=words):
        build(fusewright.Graph().input("x", "f32", [2, 3]))


def test_a_model_is_saved_and_pickled(tmp_path):
    weights, x = floats(3, 5), floats(4, 3)
    model = fusewright.compile(layer(weights))
    model.save(tmp_path, "m")
    for again in (fusewright.load(tmp_path, "m"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(again(x), model(x))
        assert (again.inputs, again.explain()) == (model.inputs, model.explain())
        with pytest.raises(fusewright.Error, match=r"must be f32\[n, 3\]"):
            again(x.T)

    stored = (tmp_path / "m.model").read_bytes()
    for damaged, words in [
        (stored[:-1], "is damaged"),
        (b"", "is not a compiled"),
        (stored.replace(b"FWMODEL 1", b"FWMODEL 2"), "format version"),
    ]:
        (tmp_path / "m.model").write_bytes(damaged)
        with pytest.raises(fusewright.Error, match=words):
            fusewright.load(tmp_path, "m")


def test_a_pickled_model_still_has_state(tmp_path):
    text = """(float[n] x, float[past] old) => (float y, float[?] new)
        { new = Concat<axis = 0>(old, x) y = ReduceSum<keepdims = 0>(new) }"""
    model = fusewright.compile(save_model(tmp_path, text), state={"old": "new"})
    context = pickle.loads(pickle.dumps(model)).context()
    assert [context(np.float32([1, 2])), context(np.float32([4]))] == [3, 7]


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "0.8437" in shell(sys.executable, ROOT / "examples/build_graph.py").stdout


def test_a_second_compilation_in_one_process_finds_every_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    model = save_model(
        tmp_path,
        """(float[2, 40, 16] q, float[2, 16, 40] k, float[16, 24] w) => (float[] y) {
            scores = MatMul(q, k)
            weights = Softmax(scores)
            attended = MatMul(weights, q)
            y = MatMul(attended, w)
        }""",
    )
    kernels = []
    for _ in range(2):
        fusewright.compile(model)
        kernels.append(sorted((tmp_path / "cache").iterdir()))
    assert kernels[0]
    assert kernels[0] == kernels[1]
