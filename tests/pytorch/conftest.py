"""These need PyTorch, so `make test-torch` runs them and `make test` does not."""

import fusewright.torch  # noqa: F401 - it registers the back end
import pytest
import torch


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
