"""The ops of the domain com.microsoft, against ONNX Runtime, which defines them."""

import json

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from harness import floats, fusewright, oracle, random, run, save_nodes


class Weights:
    """Marks an operand as a constant of the model."""

    def __init__(self, array):
        self.array = np.asarray(array)


def u8(*shape):
    return random.integers(0, 256, shape, np.uint8)


def scale(*shape):
    return Weights(np.float32(random.uniform(0.01, 0.03, shape)))


def w(*shape):
    return Weights(floats(*shape) / 4)


def zero(value=120):
    return Weights(np.uint8(value))


def quantized(*shape):
    return [u8(*shape), scale(), zero()]


def case(op, operands, outputs=1, label="", **attributes):
    return pytest.param(op, operands, outputs, attributes, id=op + label)


def n_bits(label, bits, block, *more, **attributes):
    """K is no multiple of the block."""
    blocks = -(-72 // block)
    operands = [floats(2, 3, 72), Weights(u8(21, blocks, block * bits // 8)), scale(21, blocks)]
    sizes = {"K": 72, "N": 21, "bits": bits, "block_size": block}
    return case("MatMulNBits", [*operands, *more], label=label, **sizes, **attributes)


def int4(*shape):
    return Weights(random.integers(-8, 8, shape).astype(ml_dtypes.int4))


def grouped(label, fresh, past, lengths, *more, packed=False, **attributes):
    """`lengths` are those of the sequences after the step. Two heads share each key."""
    batch = len(lengths)
    parts = [floats(batch, fresh, heads * 16) for heads in (4, 2, 2)]
    operands = [np.concatenate(parts, 2), None, None] if packed else parts
    operands += [None, None] if past is None else [floats(batch, 2, past, 16) for _ in "kv"]
    operands += [np.int32(lengths) - 1, Weights(np.int32(max(lengths))), *more]
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return case("GroupQueryAttention", operands, 3, label, **heads, **attributes)


ANGLES = [w(40, 8), w(40, 8)]
IDS = np.int32([[3, 0, 9], [1, 1, 4]])
MASK = np.int32([[1, 1, 1], [1, 1, 0]])
LONG_MASK = np.int32([[1, 0, 1, 1, 1], [0, 1, 1, 1, 0]])
X = floats(2, 3, 16)
PROJECTION = [X, w(16, 48), w(48)]
OUT = [Weights(np.float32(0.03)), zero(100)]
CASES = [
    n_bits("-symmetric", 4, 32),
    n_bits("-packed-zeros-and-bias", 4, 32, Weights(u8(21, 2)), None, w(21)),
    n_bits("-float-zeros", 4, 16, Weights(np.float32(random.uniform(6, 9, (21, 5))))),
    n_bits("-order", 4, 32, None, Weights(random.permutation(72).astype(np.int32) // 32)),
    n_bits("-8-bits", 8, 64, Weights(u8(21, 2))),
    n_bits("-2-bits", 2, 32),
    case("GatherBlockQuantized", [int4(10, 40), IDS, scale(10, 3), int4(10, 3)], block_size=16),
    case(
        "GatherBlockQuantized",
        [Weights(u8(10, 24)), IDS, scale(10, 3), Weights(u8(10, 2))],
        label="-bytes",
        block_size=16,
    ),
    case("DynamicQuantizeMatMul", [X, Weights(u8(16, 20)), scale(20), Weights(u8(20)), w(20)]),
    case(
        "MatMulIntegerToFloat",
        [u8(2, 3, 16), Weights(u8(16, 20)), scale(), scale(20), zero(), Weights(u8(20)), w(20)],
    ),
    case(
        "QGemm",
        [
            *quantized(3, 16),
            Weights(u8(20, 16)),
            scale(20),
            Weights(u8(20)),
            Weights(np.arange(20, dtype=np.int32)),
            *OUT,
        ],
        transB=1,
        alpha=0.25,
    ),
    case("QLinearAdd", [*quantized(2, 9), *quantized(9), *OUT]),
    case("QLinearMul", [*quantized(2, 9), *quantized(2, 1), *OUT]),
    case("QLinearSigmoid", [*quantized(2, 9), *OUT]),
    case("QLinearLeakyRelu", [*quantized(2, 9), *OUT], alpha=0.2),
    case(
        "QLinearSoftmax",
        [*quantized(2, 3, 4), Weights(np.float32(1 / 256)), zero(0)],
        axis=1,
        opset=11,
    ),
    case("QLinearConcat", [*OUT, *quantized(2, 3), *quantized(2, 5)], axis=1),
    case("QLinearWhere", [MASK > 0, *quantized(2, 3), *quantized(2, 3), *OUT]),
    case("QLinearGlobalAveragePool", [*quantized(2, 3, 4, 5), *OUT], channels_last=1),
    case("QLinearAveragePool", [*quantized(1, 2, 6, 6), *OUT], kernel_shape=[3, 3], pads=[1] * 4),
    case(
        "QLinearConv",
        [*quantized(1, 5, 6, 4), Weights(u8(7, 4, 2, 3)), scale(), zero(), *OUT],
        channels_last=1,
    ),
    grouped("-prompt", 5, None, [5, 5], *ANGLES, do_rotary=1, packed=True),
    grouped("-step", 1, 20, [21, 21], *ANGLES, do_rotary=1, rotary_interleaved=1, scale=0.2),
    grouped("-chunk", 3, 6, [9], local_window_size=4, softcap=2.0),
    grouped("-bias", 1, 6, [7], *ANGLES, np.int64([[30]]), floats(1, 4, 1, 7), do_rotary=1),
    case("RotaryEmbedding", [floats(2, 3, 32), np.int64([7]), *ANGLES], label="-offset"),
    case("RotaryEmbedding", [floats(2, 2, 3, 16), np.int64(IDS), *ANGLES], interleaved=1),
    case(
        "RotaryEmbedding",
        [floats(2, 3, 48), np.int64(IDS), *ANGLES],
        label="-partial",
        num_heads=2,
        rotary_embedding_dim=16,
    ),
    case("Attention", [*PROJECTION, np.int32([3, 2])], label="-lengths", num_heads=2),
    case("Attention", [*PROJECTION, np.int32([3, 3, 0, 1])], label="-ends-and-starts", num_heads=2),
    case(
        "Attention",
        [X, w(16, 24), w(24), MASK, None, floats(1, 2, 3, 3)],
        label="-sizes",
        num_heads=2,
        qkv_hidden_sizes=[4, 4, 16],
        scale=0.3,
    ),
    case(
        "Attention",
        [*PROJECTION, LONG_MASK, floats(2, 2, 2, 2, 8)],
        2,
        "-past",
        num_heads=2,
        unidirectional=1,
    ),
    case(
        "QAttention",
        [
            u8(2, 3, 16),
            Weights(u8(16, 48)),
            w(48),
            scale(),
            Weights(np.float32(0.002)),
            np.int32([3, 2]),
            zero(),
            zero(),
        ],
        num_heads=2,
    ),
    case(
        "MultiHeadAttention", [X, floats(2, 5, 16), floats(2, 5, 8), w(40), LONG_MASK], num_heads=2
    ),
    case(
        "MultiHeadAttention",
        [X, X / 2, -X, None, None, floats(2, 1, 3, 5), floats(2, 2, 2, 8), floats(2, 2, 2, 8)],
        3,
        "-past",
        num_heads=2,
        unidirectional=1,
    ),
    case(
        "MultiHeadAttention",
        [X, floats(2, 2, 5, 8), floats(2, 2, 5, 8)],
        label="-cache",
        num_heads=2,
    ),
    case("SkipLayerNormalization", [X, floats(3, 16), w(16), w(16), w(16)], epsilon=1e-3),
    case(
        "SkipSimplifiedLayerNormalization", [X, -X / 3, w(16)], ["y0", "", "", "y3"], epsilon=1e-3
    ),
    case(
        "EmbedLayerNormalization", [IDS, MASK, w(10, 16), w(5, 16), w(2, 16), w(16), w(16), MASK], 3
    ),
    case("Gelu", [X]),
    case("FastGelu", [X, w(16)]),
    case("BiasGelu", [X, w(16)]),
    case("QuickGelu", [X], alpha=1.5),
    case(
        "FusedMatMul",
        [floats(4, 2, 3), floats(2, 5, 4)],
        transBatchA=1,
        transA=1,
        transB=1,
        alpha=0.5,
    ),
    case(
        "FusedGemm", [floats(3, 16), w(16, 5), w(5)], activation="LeakyRelu", activation_alpha=0.2
    ),
    case(
        "FusedConv",
        [floats(1, 2, 5, 5), w(3, 2, 3, 3), w(3)],
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
]


def model_of(folder, op, operands, outputs, attributes):
    names = ["" if each is None else f"x{i}" for i, each in enumerate(operands)]
    given = dict(zip(names, operands, strict=True))
    feed = {name: each for name, each in given.items() if isinstance(each, np.ndarray)}
    constants = {name: each.array for name, each in given.items() if isinstance(each, Weights)}
    results = outputs if isinstance(outputs, list) else [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, names, results, domain="com.microsoft", **attributes)
    return save_nodes(folder, [node], feed, constants, list(filter(None, results))), feed


@pytest.mark.parametrize(("op", "operands", "outputs", "attributes"), CASES)
def test_an_op(op, operands, outputs, attributes, tmp_path):
    model, feed = model_of(tmp_path, op, operands, outputs, attributes)
    for got, expected in zip(run(model, feed), oracle(model, feed), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if got.dtype == np.uint8:
            levels_apart = np.abs(got.astype(int) - expected)
            assert levels_apart.max() <= 1
            assert levels_apart.mean() < 0.05
        else:
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("columns", [(), (256,)], ids=["per tensor", "per column"])
def test_a_quantized_lstm_is_that_of_its_weights_which_stay_small(columns, tmp_path):
    levels = [u8(2, depth, 256) for depth in (24, 64)]
    steps, zeros = [scale(2, *columns).array / 9 for _ in levels], [u8(2, *columns) for _ in levels]
    x, bias = floats(5, 3, 24), floats(2, 512)
    shape = {"hidden_size": 64, "direction": "bidirectional"}
    parameters = [Weights(each) for pair in zip(steps, zeros, strict=True) for each in pair]
    operands = [x, *map(Weights, levels), Weights(bias), *[None] * 4, *parameters]
    model, feed = model_of(tmp_path, "DynamicQuantizeLSTM", operands, 1, shape)
    (got,) = run(model, feed)
    stored = json.loads(fusewright("explain", model, "--json").stdout)["weights_bytes"]
    assert stored < 2 * sum(each.nbytes for each in levels)

    w, r = (
        ((np.float32(q) - z.reshape(2, 1, -1)) * s.reshape(2, 1, -1)).transpose(0, 2, 1)
        for q, s, z in zip(levels, steps, zeros, strict=True)
    )
    lstm = helper.make_node("LSTM", ["x0", "w", "r", "b"], ["y"], **shape)
    (expected,) = oracle(save_nodes(tmp_path, [lstm], feed, {"w": w, "r": r, "b": bias}), feed)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(("past", "lengths"), [(6, [7, 4]), (12, [9, 1])], ids=["padded", "roomy"])
def test_each_sequence_of_a_batch_has_its_own_length(past, lengths, tmp_path):
    step = grouped("", 1, past, lengths, *ANGLES, do_rotary=1)
    model, feed = model_of(tmp_path, *step.values)
    (y, *caches), (expected_y, *expected_caches) = run(model, feed), oracle(model, feed)
    np.testing.assert_allclose(y, expected_y, rtol=1e-4, atol=2e-5)
    for got, expected in zip(caches, expected_caches, strict=True):
        assert got.shape == expected.shape
        for row, length in enumerate(lengths):
            np.testing.assert_allclose(got[row, :, :length], expected[row, :, :length], atol=1e-6)
    assert "offset 30" in run(model, feed | {"x5": np.int32([3, 30])}, status=1)


def test_only_accuracy_level_4_quantizes_the_activations(tmp_path):
    op, operands, outputs, attributes = CASES[1].values
    errors = []
    (exact,) = oracle(*model_of(tmp_path, op, operands, outputs, attributes))
    for level in (3, 4):
        asked = attributes | {"accuracy_level": level}
        (got,) = run(*model_of(tmp_path, op, operands, outputs, asked))
        errors.append(np.linalg.norm(got - exact) / np.linalg.norm(exact))
    assert errors[0] < 1e-6 < errors[1] < 1e-2


@pytest.mark.parametrize(
    ("change", "words"),
    [({"bits": 3}, "reshape"), ({"block_size": 0}, "block_size"), ({"K": 700}, "reshape")],
)
def test_weights_that_do_not_fit_their_attributes(change, words, tmp_path):
    op, operands, outputs, attributes = CASES[0].values
    message = run(*model_of(tmp_path, op, operands, outputs, attributes | change), status=1)
    assert "MatMulNBits" in message
    assert words in message
