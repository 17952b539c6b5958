"""The back end of `torch.compile`."""

import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch._inductor.config
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from .._model import Options
from .aten import decompositions
from .partition import Fallback, Partition
from .segment import Segment
from .wrapper import Wrapper

OPTIONS = ("freezing", "fuse", "precision", "records", "weights")


@dataclass(eq=False)
class Record:
    """What became of one of Dynamo's graphs."""

    fallbacks: list[Fallback]
    segments: list[Segment] = field(default_factory=list)


# In order. Each lives as long as Dynamo keeps its graph.
_records: weakref.WeakKeyDictionary[Record, None] = weakref.WeakKeyDictionary()


def fallbacks() -> list[Fallback]:
    """What stays in PyTorch and why, in all graphs since `torch.compiler.reset()`."""
    return [each for record in list(_records) for each in record.fallbacks]


def explain() -> str:
    """What was fused in those graphs, what was not, and why."""
    return "\n".join(each.explain() for record in list(_records) for each in record.segments)


def target_for(device: torch.device) -> str:
    if device.type != "cuda":
        return "host"
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return f"rocm:{properties.gcnArchName.partition(':')[0]}"
    number = 10 * properties.major + properties.minor
    return f"cuda:sm_{number}{'a' * (number == 90)}"


def compile_aten(module: GraphModule, options: Options, parameters: Sequence[int] = ()) -> Any:
    """A function that computes what a functional graph of ATen ops does."""
    partition = Partition(module.graph)
    wrapper = Wrapper(
        module, partition, replace(options, target=target_for(partition.device)), parameters
    )
    return _recorded(wrapper.module, Record(partition.fallbacks, wrapper.segments))


def _recorded(module: GraphModule, record: Record) -> Any:
    module.fusewright_record = record
    _records[record] = None
    return module.forward


class Backend:
    """`torch.compile` calls it with each graph that Dynamo captures."""

    __name__ = "fusewright"

    def __call__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
        **_: Any,
    ) -> Callable[..., Any]:
        given = dict(options or {})
        if unknown := given.keys() - set(OPTIONS):
            raise ValueError(f"there is no option {unknown.pop()!r}; the options are {OPTIONS}")
        freezes = given.pop("freezing", torch._inductor.config.freezing)
        if _needs_gradients(module):
            reason = "the call needs gradients; make it under torch.no_grad()"
            warnings.warn(f"fusewright leaves a graph to PyTorch: {reason}", stacklevel=2)
            return _recorded(module, Record([Fallback("the whole graph", reason, "")]))  # type: ignore[no-any-return]

        def compiler(graph: GraphModule, _: Sequence[Any]) -> Any:
            static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
            return make_boxed_func(compile_aten(graph, Options(**given), static if freezes else ()))

        through_aten = aot_autograd(
            fw_compiler=compiler,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )
        return through_aten(module, inputs)  # type: ignore[no-any-return]

    @staticmethod
    def reset() -> None:
        """`torch.compiler.reset` calls it."""
        _records.clear()


def _needs_gradients(module: GraphModule) -> bool:
    """Whether any op gives a tensor that autograd tracks."""
    fakes = [
        node.meta.get("example_value") for node in module.graph.nodes if node.op.startswith("call")
    ]
    return any(getattr(each, "grad_fn", None) is not None for each in tree_leaves(fakes))


backend = Backend()
