"""Builds a layer as a graph, saves it compiled, and loads it again."""

import fusewright
import numpy as np

graph = fusewright.Graph()
x = graph.input("x", "f32", ["batch", 2])
w = graph.constant(np.array([[1, 2, 3], [4, 5, 6]], np.float32))
graph.output("y", (x @ w - 6).call("relu").call("softmax", axis=-1))

fusewright.compile(graph).save("gen", "layer")
model = fusewright.load("gen", "layer")
print(model({"x": np.ones((4, 2), np.float32)}))
