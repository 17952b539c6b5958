"""Random ONNX graphs on hard inputs, with what NumPy in f64 says of each output.

The inner ops are those that IEEE 754 or two's complement define to the bit. On them sit the ops
that the manual allows an error, each with that bound.
"""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

FLOATS = [np.dtype(t) for t in (np.float32, np.float16, ml_dtypes.bfloat16, np.float64)]
INTEGERS = [np.dtype(t) for t in ("i1", "u1", "i2", "i4", "u4", "i8", "u8")]
SUM_ERROR = 2.0**-12  # of the sum of the terms' magnitudes
# The sides of an image, its window, the stride, the dilation and the channels.
WINDOWS = [
    ((6, 6), (3, 3), 1, 1, 32),
    ((13, 13), (3, 3), 1, 1, 32),
    ((15, 16), (3, 3), 1, 2, 32),
    ((12, 11), (5, 5), 1, 1, 32),
    ((21, 22), (4, 4), 2, 1, 32),
    ((3, 8, 8), (3, 3, 3), 1, 1, 32),
    ((9, 10), (7, 1), 1, 1, 32),
    ((100,), (3,), 1, 1, 32),
    ((101,), (11,), 1, 3, 32),
    ((140,), (3,), 2, 1, 200),
]
FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf, otypes=[float]),
    "Sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
}


@dataclass
class Tensor:
    name: str
    values: np.ndarray
    bound: np.ndarray | None = None  # of the error before the last rounding; infinity for any value


def wide(x):
    return x.values.astype(np.float64) if x.values.dtype in FLOATS else x.values


def converted(values, dtype):
    """As the manual defines a cast."""
    if values.dtype not in FLOATS or dtype in FLOATS:
        halves = dtype in FLOATS and dtype.itemsize == 2
        return (values.astype(np.float32) if halves else values).astype(dtype)
    x = values.astype(np.float64)
    whole = np.dtype("i8" if dtype.itemsize == 8 or dtype == "u4" else "i4")
    fits = abs(x) < 2.0 ** (8 * whole.itemsize - 1)
    result = np.where(fits, np.where(fits, x, 0).astype(whole), np.iinfo(whole).min).astype(dtype)
    high = (dtype == "u8") & (x >= 2.0**63) & (x < 2.0**64)
    return np.where(high, np.where(high, x, 0).astype(dtype), result)


def quotient(a, b):
    if a.dtype.kind == "f":
        return a / b
    exact = np.vectorize(
        lambda x, y: 0 if y == 0 else abs(x) // abs(y) * (-1 if (x < 0) != (y < 0) else 1) % 2**64,
        otypes=["u8"],
    )
    return exact(a.astype(object), b.astype(object)).astype(a.dtype)


def product(a, b):
    """BLAS need not keep infinities and NaN."""
    return (a[:, :, None] * b[None]).sum(1, dtype=a.dtype)


class HardGraph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.feed, self.outputs = [], [], {}, []
        self.shape = (self.pick([1, 2, 7, 17]), self.pick([1, 3, 16, 33, 70]))
        self.pool = []
        with np.errstate(all="ignore"):
            for dtype in (self.pick(FLOATS), self.pick(INTEGERS)):
                self.pool = [self.leaf(dtype, self.shape, constant=False)]
                for _ in range(6):
                    self.pool.append(self.exact(self.pool[-1]))
                self.outputs += [self.pool[-1], self.pool[3], self.last(self.pick(self.pool))]
            self.outputs.append(self.pick([self.long_sum, self.convolution, self.gemm])())

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def hard_values(self, dtype, shape, share):
        if dtype in FLOATS:
            info = ml_dtypes.finfo(dtype)
            usual = self.random.standard_normal(shape) * 4.0 ** self.random.integers(-3, 4, shape)
            special = [np.inf, np.nan, 0, 1, 0.5, 2.0**23 * 1.5, 2.0**31, 2.0**63, 1e10]
            special += [float(info.max), float(info.tiny), float(info.smallest_subnormal)]
            hard = self.random.choice(special, shape) * self.random.choice([-1, 1], shape)
        else:
            info = np.iinfo(dtype)
            usual = self.random.integers(max(info.min, -100), 100, shape).astype(dtype)
            special = [info.min, info.min + 1, info.max, info.max // 2 + 1, 0, 1, max(info.min, -1)]
            hard = self.random.choice(np.array(special, dtype), shape)
        return converted(np.where(self.random.random(shape) < share, hard, usual), dtype)

    def given(self, values, constant):
        name = f"x{len(self.feed) + len(self.constants)}"
        if constant:
            self.constants.append(numpy_helper.from_array(values, name))
        else:
            self.feed[name] = values
        return Tensor(name, values)

    def leaf(self, dtype, shape, constant=None, share=None):
        constant = self.random.random() < 0.4 if constant is None else constant
        share = self.pick([0.02, 0.3]) if share is None else share
        return self.given(self.hard_values(dtype, shape, share), constant)

    def op(self, kind, operands, values, dtype=None, bound=None, **attributes):
        name = f"y{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, [x.name for x in operands], [name], **attributes))
        dtype = dtype or operands[0].values.dtype
        return Tensor(name, converted(np.asarray(values), dtype), bound)

    def cast(self, x, dtype):
        return self.op("Cast", [x], x.values, dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def exact(self, x):
        dtype = x.values.dtype
        alike = [each for each in self.pool if each.values.dtype == dtype]
        shape = self.pick([self.shape, self.shape[1:], ()])
        y = self.pick(alike) if self.random.random() < 0.4 else self.leaf(dtype, shape)
        a, b = wide(x), wide(y)

        def extreme(kind, function):
            # Which zero the larger of two is, is left open. Adding 0 makes them one.
            z = self.op(kind, [x, y], function(a, b))
            return self.op("Add", [z, self.given(np.zeros((), dtype), True)], wide(z) + 0)

        def choice():
            test = self.op("Less", [x, y], a < b, np.dtype(bool))
            return self.op("Where", [test, y, x], np.where(a < b, b, a), dtype)

        moves = [
            lambda: self.op("Add", [x, y], a + b),
            lambda: self.op("Sub", [x, y], a - b),
            lambda: self.op("Mul", [x, y], a * b),
            lambda: self.op("Div", [x, y], quotient(a, b)),
            lambda: self.op("Abs", [x], abs(a)),
            lambda: self.op("Neg", [x], -a),
            lambda: extreme("Max", np.maximum),
            lambda: extreme("Min", np.minimum),
            lambda: self.cast(x, self.pick(FLOATS + INTEGERS)),
            choice,
        ]
        if dtype in FLOATS:
            moves += [
                lambda: self.op("Sqrt", [x], np.sqrt(a)),
                lambda: self.op("Floor", [x], np.floor(a)),
            ]
        else:
            moves.append(lambda: self.op("Mod", [x, y], a % b))
        return self.pick(moves)()

    def summed(self, kind, operands, values, magnitude, terms, **attributes):
        """Where only the order of the terms decides whether a sum overflows, any value will do."""
        dtype = operands[0].values.dtype
        if dtype not in FLOATS:
            return self.op(kind, operands, values, **attributes)
        info = np.finfo(np.float64 if dtype == np.float64 else np.float32)
        overflows = ~(magnitude < float(info.max) / 4)
        bound = np.where(overflows, np.inf, SUM_ERROR * magnitude + terms * float(info.tiny))
        return self.op(kind, operands, values, bound=bound, **attributes)

    def last(self, x):
        a, dtype = wide(x), x.values.dtype
        axis = self.pick([0, 1])
        finite = np.nan_to_num(a, posinf=0, neginf=0)

        def reduce_sum():
            axes = self.given(np.array([axis]), True)
            total = a.sum(axis, a.dtype, keepdims=True)
            size = abs(finite).sum(axis, keepdims=True)
            return self.summed("ReduceSum", [x, axes], total, size, a.shape[axis])

        def matmul():
            w = self.leaf(dtype, (a.shape[1], 19), share=0.01)
            size = product(abs(finite), abs(np.nan_to_num(wide(w), posinf=0, neginf=0)))
            return self.summed("MatMul", [x, w], product(a, wide(w)), size, a.shape[1])

        def function():
            kind = self.pick(list(FUNCTIONS))
            y = FUNCTIONS[kind](a)
            return self.op(kind, [x], y, bound=np.nan_to_num(abs(y), posinf=0) * 2.0**-21 + 1e-44)

        def softmax():
            weights = np.exp(a - a.max(axis, keepdims=True))
            y = weights / weights.sum(axis, keepdims=True)
            return self.op("Softmax", [x], y, bound=np.nan_to_num(y) * 2e-5 + 1e-37, axis=axis)

        def reduce_max():
            axes = self.given(np.array([axis]), True)
            return self.op("ReduceMax", [x, axes], a.max(axis, keepdims=True))

        moves = [reduce_sum, reduce_max, matmul]
        return self.pick(moves + [function, softmax] * (dtype in FLOATS))()

    def long_sum(self):
        """Equal terms drift the most."""
        count, axis = self.pick([70_001, 1_000_000]), self.pick([0, 1])
        row = self.given(self.random.random((1, 5), np.float32), False)
        repeats = self.given(np.array([count, 1]), True)
        x = self.op("Tile", [row, repeats], np.tile(row.values, (count, 1)))
        if axis == 1:
            x = self.given(np.ascontiguousarray(x.values.T), False)
        total = wide(x).sum(axis, keepdims=True)
        if count < 100_000 and self.random.random() < 0.5:
            running = wide(x).cumsum(axis)
            return self.summed("CumSum", [x, self.given(np.array(axis), True)], running, running, 1)
        return self.summed("ReduceSum", [x, self.given(np.array([axis]), True)], total, total, 1)

    def gemm(self):
        dtype = self.pick(FLOATS[:3])
        x, w = (self.leaf(dtype, shape, share=0) for shape in ((5, 40), (40, 19)))
        alpha = self.pick([1.0, 2.0**-9])
        y = alpha * product(wide(x), wide(w))
        c = self.given(converted(np.clip(-y[0], -6e4, 6e4), dtype), True)
        size = alpha * product(abs(wide(x)), abs(wide(w))) / 64
        return self.summed("Gemm", [x, w, c], y + wide(c), size, 1, alpha=alpha)

    def convolution(self, geometry=None):
        """Of a size that gets Winograd's algorithm, with one value that dwarfs its neighbours."""
        sides, window, stride, dilation, channels = geometry or self.pick(WINDOWS)
        filters = channels + 3
        image = self.random.random((1, channels, *sides), np.float32)
        image[0, ..., : self.pick([0, 3])] = 0
        where = self.random.integers(sides)
        image[0, self.pick([0, 17]), *where] = self.pick([1e4, 1e9, 1e37, np.inf, np.nan])
        taps = self.random.random((filters, channels, *window), np.float32) / 4 + 0.01
        taps *= self.random.choice(np.array([-1, 0, 1, 1], np.float32), taps.shape)
        rank, reach = len(sides), [(each - 1) * dilation + 1 for each in window]
        pads = [each // 2 for each in reach]
        padded = np.pad(image[0].astype(np.float64), [(each, each) for each in (0, *pads)])
        spatial = tuple(range(1, rank + 1))
        windows = np.lib.stride_tricks.sliding_window_view(padded, reach, spatial)
        windows = windows[:, *[np.s_[::stride]] * rank, *[np.s_[::dilation]] * rank]
        terms = windows[None] * np.expand_dims(taps, tuple(range(2, rank + 2)))
        depth = (1, *range(-rank, 0))
        y = terms.sum(depth)[None]
        size = abs(np.nan_to_num(terms, posinf=0, neginf=0)).sum(depth)[None]
        operands = [self.given(image, False), self.given(taps, True)]
        steps = {"strides": [stride] * rank, "dilations": [dilation] * rank}
        first = self.summed("Conv", operands, y, size, 1, pads=pads * 2, **steps)
        # A convolution that changes nothing keeps the channels last.
        ones = self.given(np.ones((filters, 1, *[1] * rank), np.float32), True)
        return self.op("Conv", [first, ones], first.values, bound=first.bound, group=filters)

    def model(self):
        def port(name, values):
            kind = helper.np_dtype_to_tensor_dtype(values.dtype)
            return helper.make_tensor_value_info(name, kind, values.shape)

        inputs = [port(name, values) for name, values in self.feed.items()]
        outputs = [port(each.name, each.values) for each in self.outputs]
        graph = helper.make_graph(self.nodes, "hard", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[onnx.OperatorSetIdProto(version=20)])


def wrong_elements(got, expected):
    if expected.values.dtype not in FLOATS:
        return got != expected.values
    with np.errstate(all="ignore"):
        x, y = got.astype(np.float64), wide(expected)
        right = (x == y) | (np.isnan(x) & np.isnan(y))
        if expected.bound is None:
            return ~right
        info = ml_dtypes.finfo(got.dtype)
        bound = expected.bound + float(info.eps) * abs(y) + float(info.smallest_subnormal)
        return ~(right | np.isinf(expected.bound) | (np.isfinite(y) & (abs(x - y) <= bound)))
