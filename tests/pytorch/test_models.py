"""Unedited models, with dynamic shapes."""

import fusewright.torch
import pytest
import torch

from torch_models import MODELS


@pytest.mark.parametrize("name", MODELS)
def test_it_matches_eager_at_two_batch_sizes(name):
    model = MODELS[name]()
    eager = model.runner()
    compiled = model.runner(backend="fusewright", dynamic=True, options={"freezing": True})
    graphs = []
    # Dynamo takes equal sizes for one symbol, and images have 3 channels.
    for batch in (2, 5):
        inputs = model.inputs(batch)
        expected = eager(inputs)
        torch.testing.assert_close(
            compiled(inputs), expected, rtol=1e-4, atol=2e-4 * expected.std().item()
        )
        graphs.append(torch._dynamo.utils.counters["stats"]["unique_graphs"])
    assert graphs[0] == graphs[1] > 0
    assert fusewright.torch.fallbacks() == []
