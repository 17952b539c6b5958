"""Compiles a model, calls it on NumPy's arrays, tunes it and saves it as a C library."""

import fusewright
import numpy as np

model = fusewright.compile("ranker.onnx")
scores = model(dense=np.ones((4, 13), np.float32), ids=np.zeros((26, 4), np.int64))
print(scores.shape, model.explain())
model.tune("from_python.jsonl", budget=2, dims={"batch": [128]})
model.save("gen", "ranker")
