"""Finds the sharding rules of `torch.cross` by running it, and gives them to DTensor.

torchrun --nproc-per-node 2 cross_dtensor.py
"""

import os
import sys

import fusewright
import torch
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

sweep = fusewright.discover_strategies_with_kwargs_sweep(torch.cross, [(3, 4, 3), (3, 4, 3)])
rules = fusewright.synthesize_rules(torch.cross, [(4, 3), (4, 3)])
fusewright.register_with_dtensor(torch.ops.aten.linalg_cross.default, rules)

mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)
a, b = torch.randn(2, 5, 3)
for dim in (0, 1):
    c = torch.cross(*(distribute_tensor(x, mesh, [Shard(dim)]) for x in (a, b)), dim=1)
    torch.testing.assert_close(c.full_tensor(), torch.cross(a, b, dim=1))
    if mesh.get_rank() == 0:
        print(f"inputs split on dim {dim}: the result is right, as {c.placements}")

torch.distributed.barrier()
# DTensor's caches keep Gloo's threads alive after `destroy_process_group`, and one that frees a
# tensor while Python finalizes aborts the process. So the process ends without finalizing.
sys.stdout.flush()
os._exit(0)
