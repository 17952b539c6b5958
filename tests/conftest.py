import numpy as np
import onnx
import pytest

from harness import floats, random
from make_dlrm import DENSE_FEATURES, SMALL_ROWS, make_dlrm


@pytest.fixture(autouse=True)
def own_random_numbers():
    """A test draws the same numbers whichever tests ran before it."""
    random.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.fixture
def dlrm(tmp_path):
    """The small DLRM of the examples, with its weights in a file of their own."""
    path = tmp_path / "a folder" / "dlrm.onnx"
    path.parent.mkdir()
    onnx.save(make_dlrm(SMALL_ROWS, 16, [64]), path, save_as_external_data=True, location="data")
    return path


@pytest.fixture
def dlrm_feed():
    return lambda batch: {
        "dense": floats(batch, DENSE_FEATURES),
        "ids": np.stack([random.integers(-rows, rows, batch) for rows in SMALL_ROWS]),
    }
