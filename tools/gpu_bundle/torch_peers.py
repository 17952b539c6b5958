"""What PyTorch does for each graph that the bundle times."""

import importlib
from collections.abc import Callable
from typing import Any

Work = Callable[[], object]


def torch_with_a_gpu() -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def captured(torch: Any, work: Work, stream: Any, calls: int) -> Work:
    """So many calls as one CUDA graph, which is replayed on the default stream."""
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.stream(stream):
        for _ in range(3):
            work()
        with torch.cuda.graph(graph, stream=stream):
            for _ in range(calls):
                work()
    return lambda keep=work: graph.replay()  # type: ignore[misc]


def for_case(torch: Any, kind: str, dtype: str, size: int) -> dict[str, Work]:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    precision = {"f16": torch.float16, "f32": torch.float32}[dtype]

    def draw(*shape: int) -> Any:
        return torch.randn(*shape, device="cuda", dtype=precision)

    if kind in ("gemm", "fused"):
        a, b, c, bias = draw(size, size), draw(size, size), draw(size, size), draw(size)
        if kind == "gemm":
            return {"cuBLAS": lambda: torch.mm(a, b, out=c)}
        product = torch._addmm_activation
        return {"cuBLASLt with GELU, then add": lambda: product(bias, a, b, use_gelu=True).add_(c)}
    if kind in ("attention", "causal"):
        operands = [draw(4, 2048 // size, 4096, size) for _ in range(3)]
        attention = importlib.import_module("torch.nn.attention")

        def through(backend: Any) -> Work:
            def attend() -> object:
                with attention.sdpa_kernel(backend):
                    function = torch.nn.functional.scaled_dot_product_attention
                    return function(*operands, is_causal=kind == "causal")

            return attend

        names = ["FLASH_ATTENTION"] + ["CUDNN_ATTENTION"] * (torch.version.cuda is not None)
        return {name: through(getattr(attention.SDPBackend, name)) for name in names}

    try:
        network = importlib.import_module("networks").NETWORKS[kind]
        module = network().eval().to("cuda", precision, memory_format=torch.channels_last)
    except ImportError:
        return {}
    made = network.inputs(size, *network.sizes[0][1:])
    inputs = [x.to("cuda", precision if x.is_floating_point() else None) for x in made]
    compiled = torch.compile(module, dynamic=False, options={"freezing": True})
    return {"torch.compile": lambda: compiled(*inputs)}
