"""These need PyTorch, so `make test-torch` runs them and `make test` does not."""

import pytest
import torch

import fusewright.torch  # noqa: F401 - it registers the back end


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
