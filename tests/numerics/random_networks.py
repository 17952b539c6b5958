"""Random convolutional networks, large enough for the fusions and tiles that depend on size."""

import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

CHANNELS = (3, 8, 16, 24, 40, 64, 96, 144)


class Network:
    """Each block takes the name of an image, and gives that of another."""

    def __init__(self, seed, depth=6):
        self.rng = random.Random(seed)
        self.values = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.item = [self.pick(3, 8, 24), self.rng.randint(20, 70), self.rng.randint(20, 90)]
        self.declared = ["n", self.item[0], *self.pick(self.item[1:], self.item[1:], ["h", "w"])]
        blocks = [self.dense, self.grouped, self.inverted_residual, self.inverted_residual]
        blocks += [self.residual, self.pool, self.move, self.gate, self.join, self.mlp]
        self.result = "x"
        while depth > 0:
            before = len(self.nodes), len(self.weights)
            image = self.pick(*blocks)(self.result)
            channels, *pixels = shape = self.shape(image)
            if min(pixels) > 9 and channels < 300 and np.prod(shape) < 900_000:
                self.result, depth = image, depth - 1
            else:
                del self.nodes[before[0] :], self.weights[before[1] :]

    def model(self, shape=None):
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape or self.declared)
        y = helper.make_empty_tensor_value_info(self.result)
        graph = helper.make_graph(self.nodes, "g", [x], [] if shape else [y], self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])

    def shape(self, image):
        """Without the batch."""
        graph = onnx.shape_inference.infer_shapes(self.model([1, *self.item])).graph
        (info,) = (each for each in (*graph.input, *graph.value_info) if each.name == image)
        return [dim.dim_value for dim in info.type.tensor_type.shape.dim[1:]]

    def pick(self, *choices):
        return self.rng.choice(choices)

    def op(self, kind, *operands, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, values):
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape, terms=1):
        return self.values.standard_normal(shape, dtype=np.float32) / np.float32(terms**0.5)

    def activate(self, x):
        kind = self.pick("Relu", "Relu", "HardSwish", "Gelu", "Sigmoid", "Identity")
        return self.op("Mul", x, self.op(kind, x)) if kind == "Sigmoid" else self.op(kind, x)

    def conv(self, x, filters=None, taps=1, groups=1, **attributes):
        filters, channels = filters or self.pick(*CHANNELS), self.shape(x)[0] // groups
        weights = self.normal(filters, channels, taps, taps, terms=channels * taps * taps)
        return self.op("Conv", x, weights, self.normal(filters), group=groups, **attributes)

    def window(self, x, filters=None, groups=1):
        taps, dilation = self.pick(2, 3, 3, 3, 5), self.pick(1, 1, 1, 2)
        pad = self.pick(0, *[taps // 2 * dilation] * 3)
        if mode := self.pick(None, None, None, "reflect", "edge", "wrap"):
            x, pad = self.op("Pad", x, [0, 0, pad, pad] * 2, mode=mode), 0
        strides = self.pick([1, 1], [1, 1], [1, 1], [2, 2], [1, 2])
        attributes = {"pads": [pad] * 4, "strides": strides, "dilations": [dilation] * 2}
        return self.activate(self.conv(x, filters, taps, groups, **attributes))

    def dense(self, x):
        return self.window(x)

    def grouped(self, x):
        channels = self.shape(x)[0]
        groups = self.pick(*(n for n in range(1, channels + 1) if channels % n == 0))
        return self.window(x, groups * self.pick(1, 2, 4, channels // groups), groups)

    def inverted_residual(self, x):
        x = self.activate(self.conv(x))
        x = self.move(x) if self.pick(True, False) else x
        channels = self.shape(x)[0]
        return self.conv(self.window(x, channels, channels))

    def residual(self, x):
        hidden = self.activate(self.conv(x))
        return self.op("Add", x, self.conv(hidden, self.shape(x)[0], 3, pads=[1] * 4))

    def pool(self, x):
        taps, stride = self.pick(2, 3, 5, 9), self.pick(1, 2)
        attributes = {"pads": [self.rng.randint(0, taps // 2)] * 4, "strides": [stride] * 2}
        return self.op(
            self.pick("MaxPool", "AveragePool"), x, kernel_shape=[taps] * 2, **attributes
        )

    def move(self, x):
        last, scales = 1 << 40, np.float32([1, 1, self.pick(1, 2), self.pick(1, 2, 3)])
        return self.pick(
            lambda: self.op("Slice", x, [-1], [-last], [self.pick(0, 1, 2, 3)], [-1]),
            lambda: self.op("Slice", x, [1], [last], [self.pick(2, 3)], [self.pick(1, 2)]),
            lambda: self.op("Transpose", x, perm=[0, 1, 3, 2]),
            lambda: self.op("Resize", x, "", scales, mode=self.pick("nearest", "linear")),
        )()

    def gate(self, x):
        mean = self.op("ReduceMean", x, self.pick([2, 3], [2, 3], [2], [0]))
        return self.op("Mul", x, self.op("Sigmoid", self.conv(mean, self.shape(x)[0])))

    def join(self, x):
        return self.op("Concat", x, self.activate(self.conv(x)), axis=1)

    def mlp(self, x):
        channels, width = self.shape(x)[0], self.pick(*CHANNELS)
        rows = self.op("Transpose", x, perm=[0, 2, 3, 1])
        unit = self.op("LayerNormalization", rows, self.normal(channels), epsilon=0.1)
        hidden = self.activate(
            self.op("MatMul", unit, self.normal(channels, width, terms=channels))
        )
        change = self.op("MatMul", hidden, self.normal(width, channels, terms=width))
        return self.op("Transpose", self.op("Add", rows, change), perm=[0, 3, 1, 2])
