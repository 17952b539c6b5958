"""Compiles a PyTorch module in this process, and then ahead of time.

Give it the path of libown_op.so, and it also uses the op of own_op.cpp.
"""

import sys

import fusewright
import fusewright.torch
import torch

module = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 8))
x = torch.randn(32, 64)

fast = torch.compile(module.eval(), backend="fusewright", options={"freezing": True})
with torch.no_grad():
    y = fast(x)
print(fusewright.torch.fallbacks(), fusewright.torch.explain())
torch.testing.assert_close(y, module(x))

model = fusewright.compile(module, (x,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
model.save("gen", "mlp")
torch.testing.assert_close(model(x[:5]), y[:5])

if sys.argv[1:]:
    fusewright.load_plugin(sys.argv[1])
    l2_normalize = fusewright.torch.custom_op("l2_normalize")
    print(l2_normalize(y, epsilon=1e-6).norm(dim=1))
