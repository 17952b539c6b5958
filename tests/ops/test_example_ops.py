"""The ops of examples/ops, against NumPy definitions in f64."""

import json

import numpy as np
import onnx
import pytest

from harness import BUILD, ROOT, floats, fusewright, random, run, save_nodes

PLUGIN = ("--plugin", BUILD / "examples/libexample_ops.so")


def softmax(logits):
    shares = np.exp(logits - logits.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def selective_scan(u, delta, a, b, c, skip):
    h, y = 0, np.empty_like(u)
    for t in range(u.shape[1]):
        h = np.exp(delta[:, t, :, None] * a) * h + (delta * u)[:, t, :, None] * b[:, t, None]
        y[:, t] = (h * c[:, t, None]).sum(-1)
    return y + skip * u


def linear_recurrence(a, b):
    h = b.copy()
    for t in range(1, len(h)):
        h[t] += a[t] * h[t - 1]
    return h


def window_attention(q, k, v, sinks, window):
    behind = np.subtract.outer(*[np.arange(q.shape[1])] * 2)
    logits = np.where((behind >= 0) & (behind < window), q @ k.mT / q.shape[2] ** 0.5, -np.inf)
    sink = np.broadcast_to(sinks[:, None, None], (*q.shape[:2], 1))
    return softmax(np.concatenate([logits, sink], -1))[..., :-1] @ v


def paged_attention(q, k, v, table, lengths):
    k, v = (x[table].reshape(len(table), -1, *x.shape[2:]).swapaxes(1, 2) for x in (k, v))
    own = lengths[:, None, None, None] - q.shape[2] + np.arange(q.shape[2])[:, None]
    logits = np.where(np.arange(k.shape[2]) <= own, q @ k.mT / q.shape[3] ** 0.5, -np.inf)
    return softmax(logits) @ v


def int4_swiglu(x, *weights):
    def project(levels, scales):
        pairs = np.stack([levels & 15, levels >> 4], -1).reshape(len(levels), -1)
        return x @ ((pairs - 8.0) * scales.repeat(32, 1)).T

    return swiglu(project(*weights[:2]), project(*weights[2:]))


def mixture_of_experts(x, router, gate, up, down, k):
    logits = x @ router
    chosen = np.argsort(-logits, stable=True)[:, :k]
    shares = softmax(np.take_along_axis(logits, chosen, 1))
    outs = swiglu(x @ gate, x @ up) @ down
    return (shares[..., None] * outs[chosen, np.arange(len(x))[:, None]]).sum(1)


def unit(*shape):
    return random.random(shape, np.float32)


def scan_case(steps, channels):
    sequences = [floats(2, steps, channels), unit(2, steps, channels)]
    rest = [-unit(channels, 16), floats(2, steps, 16), floats(2, steps, 16), floats(channels)]
    return "SelectiveScan", selective_scan, sequences + rest, [], {}


def recurrence_case(op, steps, channels):
    return op, linear_recurrence, [unit(steps, channels), floats(steps, channels)], [], {}


def window_case(tokens, window):
    inputs = [*floats(3, 2, tokens, 32), floats(2)]
    return "WindowAttention", window_attention, inputs, [], {"window": window}


def paged_case(queries):
    table = random.permutation(40).astype(np.int32).reshape(2, 20)
    inputs = [floats(2, 2, queries, 32), *floats(2, 40, 16, 2, 32), table, np.int32([320, 75])]
    return "PagedAttention", paged_attention, inputs, [], {}


def swiglu_case(rows):
    levels, scales = random.integers(0, 256, (2, 72, 64), np.uint8), unit(2, 72, 4) / 20
    weights = [levels[0], scales[0], levels[1], scales[1]]
    return "Int4SwiGlu", int4_swiglu, [floats(rows, 128)], weights, {}


def experts_case(rows, k):
    weights = [floats(32, 4), *floats(2, 4, 32, 80) / 5, floats(4, 80, 32) / 9]
    return "MixtureOfExperts", mixture_of_experts, [floats(rows, 32)], weights, {"k": k}


# Each has the families that must appear among its groups.
CASES = {
    "scan": (scan_case(37, 50), {"recurrence"}),
    "recurrence": (recurrence_case("LinearRecurrence", 33, 70), {"recurrence"}),
    "long recurrence": (recurrence_case("LinearRecurrence", 3000, 3), {"recurrence"}),
    "own schedule": (recurrence_case("TiledLinearRecurrence", 33, 70), set()),
    "window": (window_case(300, 70), {"attention"}),
    "short window": (window_case(50, 7), {"attention"}),
    "paged decoding": (paged_case(1), {"attention"}),
    "paged prefill": (paged_case(70), {"attention"}),
    "swiglu, one row": (swiglu_case(1), set()),
    "swiglu": (swiglu_case(70), set()),
    "experts, one row": (experts_case(1, 2), set()),
    "experts": (experts_case(150, 3), set()),
}


def save(folder, case, with_neighbour=True):
    op, _, inputs, weights, attributes = case
    feed = {f"x{i}": x for i, x in enumerate(inputs)}
    constants = {f"w{i}": w for i, w in enumerate(weights)}
    make = onnx.helper.make_node
    nodes = [make(op, [*feed, *constants], ["y"], domain="example", **attributes)]
    nodes += [make("Neg", ["y"], ["z"])] * with_neighbour
    return save_nodes(folder, nodes, feed, constants, "z" if with_neighbour else "y"), feed


@pytest.mark.parametrize("target", ["host", "gpu-emulator"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_right_and_fast_and_fuses(name, target, tmp_path):
    case, patterns = CASES[name]
    _, definition, inputs, weights, attributes = case
    exact = [x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs + weights]
    flags = (*PLUGIN, "--target", target)
    model, feed = save(tmp_path, case)
    (got,) = run(model, feed, *flags)
    np.testing.assert_allclose(-got, definition(*exact, **attributes), rtol=1e-4, atol=3e-5)

    report = json.loads(fusewright("explain", model, *flags, "--json").stdout)
    assert patterns <= {group["pattern"] for group in report["groups"]}
    assert target != "host" or not any(group["notes"] for group in report["groups"])
    alone = fusewright("explain", save(tmp_path, case, False)[0], *flags, "--json")
    assert json.loads(alone.stdout)["kernels"] == report["kernels"]


def test_a_page_that_does_not_exist_is_reported(tmp_path):
    model, feed = save(tmp_path, paged_case(1))
    feed["x3"][1, 2] = 40
    assert "40" in run(model, feed, *PLUGIN, status=1)


@pytest.mark.parametrize(
    ("op", "rule"),
    [
        ("selective_scan", "S(0), S(0), R, S(0), S(0), R -> S(0)"),
        ("window_attention", "S(0), S(0), S(0), S(0) -> S(0)"),
        ("paged_attention", "S(1), S(2), S(2), R, R -> S(1)"),
        ("int4_swiglu", "R, S(0), S(0), S(0), S(0) -> S(1)"),
        ("mixture_of_experts", "R, R, S(2), S(2), S(1) -> P(sum)"),
        ("tiled_linear_recurrence", "S(1), S(1) -> S(1)"),
    ],
)
def test_sharding_rules_hold(op, rule, tmp_path):
    proposal = {"operator": op, "conditional_rules": [rule]}
    (tmp_path / "rules.json").write_text(json.dumps(proposal))
    assert "1 of 1 rules" in fusewright("shard", "check", tmp_path / "rules.json", *PLUGIN).stdout


def test_each_example_is_short():
    sources = sorted((ROOT / "examples/ops").glob("*.cpp"))
    assert len(sources) >= 6
    assert all(len(source.read_text().splitlines()) < 80 for source in sources)
