"""The peers, each set up for its best speed at one size. All write into `work.out` if they can."""

import sys
from collections.abc import Callable
from typing import Any

import onnxruntime
import torch
import torch._inductor.config

from timing import Call
from work import Work

# Without its telemetry package, OpenVINO reports to nobody.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

open_vino_core = openvino.Core


def onnx_runtime(work: Work, threads: int) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    for name, size in work.dims.items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(work.model, options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, array in work.inputs.items():
        binding.bind_cpu_input(name, array)
    out = work.out
    binding.bind_output(
        session.get_outputs()[0].name, "cpu", 0, out.dtype, out.shape, out.ctypes.data
    )
    return lambda: session.run_with_iobinding(binding)


def open_vino(work: Work, threads: int) -> Call:
    core = open_vino_core()
    model = core.read_model(work.model)
    model.reshape({name: list(array.shape) for name, array in work.inputs.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for name, array in work.inputs.items():
        request.set_tensor(name, openvino.Tensor(array, shared_memory=True))
    request.set_output_tensor(0, openvino.Tensor(work.out, shared_memory=True))
    return lambda: request.infer(share_inputs=True, share_outputs=True) and None


def eager(work: Work, threads: int, function: Callable[..., Any] | None = None) -> Call:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    inputs = [torch.from_numpy(array) for array in work.inputs.values()]
    chosen = function or work.function
    return lambda: chosen(*inputs)


def torch_compile(work: Work, threads: int) -> Call:
    """With freezing, it packs the weights as we do."""
    torch.compiler.reset()
    torch._inductor.config.freezing = True
    return eager(work, threads, torch.compile(work.function, dynamic=False))


PEERS = {
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": open_vino,
    "PyTorch": eager,
    "torch.compile": torch_compile,
}
