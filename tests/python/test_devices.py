"""Tensors on a GPU, which is the emulator."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import fusewright
import numpy as np
import pytest

from device import Device
from harness import BUILD, floats

CUDA = 2
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DeviceArray:
    """As much of the array API as a model needs."""

    device, float32, int64, gpu = "gpu", np.float32, np.int64, None

    def __init__(self, array):
        self.like, self.address = array, self.gpu.upload(array.tobytes())

    def numpy(self):
        data = self.gpu.download(self.address, self.like.nbytes)
        return np.frombuffer(data, self.like.dtype).reshape(self.like.shape)

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, stream):
        """NumPy's description of the tensor, with another address and device."""
        capsule = self.like.__dlpack__()
        start = capsule_pointer(capsule, b"dltensor")
        ctypes.c_void_p.from_address(start).value = self.address
        ctypes.c_int32.from_address(start + 8).value = CUDA
        return capsule

    def __array_namespace__(self):
        return self

    @staticmethod
    def empty(shape, dtype, device):
        return DeviceArray(np.zeros(shape, dtype))


@pytest.fixture(autouse=True)
def emulator(monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_GPU_DRIVER", str(BUILD / "lib/fusewright/libemulator-driver.so"))
    DeviceArray.gpu = DeviceArray.gpu or Device()


WEIGHTS = floats(8, 8)


def two_layers(target):
    graph = fusewright.Graph()
    hidden = (graph.input("x", "f32", ["n", 8]) @ WEIGHTS).call("tanh")
    graph.output("y", hidden @ WEIGHTS)
    count = graph.measure((hidden > 0).cast("i64").call("sum"))
    graph.output("ids", graph.call("arange", count=count))
    return fusewright.compile(graph, target=target)


def test_inputs_and_outputs_stay_on_the_device():
    model, inputs = two_layers("gpu-emulator"), [floats(n, 8) for n in (1, 5, 30, 2)]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(model, map(DeviceArray, inputs)))
    for x, (y, ids) in zip(inputs, results, strict=True):
        np.testing.assert_allclose(y.numpy(), np.tanh(x @ WEIGHTS) @ WEIGHTS, atol=1e-5)
        assert ids.numpy().tolist() == list(range((x @ WEIGHTS > 0).sum()))

    with pytest.raises(fusewright.Error, match="dense and row-major"):
        model(DeviceArray(floats(8, 8).T))
    with pytest.raises(fusewright.Error, match="compiled for a CPU"):
        two_layers("host")(DeviceArray(inputs[0]))


def test_the_workspace_comes_from_the_callers_allocator():
    class Allocator:
        def __init__(self):
            self.live = set()

        def allocate(self, size, stream):
            self.live.add(address := DeviceArray.gpu.allocate(size))
            return address

        def free(self, address):
            self.live.remove(address)

    allocator, model = Allocator(), two_layers("gpu-emulator")
    call = fusewright._devices.DeviceCall({"x": DeviceArray(floats(3, 8))}, 2)
    model._core.run_on_device(call.inputs, call.allocate, (0, 0, allocator))
    assert allocator.live
    del model
    assert not allocator.live
