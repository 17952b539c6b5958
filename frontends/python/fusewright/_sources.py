"""The forms in which a model can be given."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from onnx import ModelProto

StrPath = str | os.PathLike[str]


class Source:
    """A model as a file, which is what the compiler maps and the tuner reads."""

    def __init__(self, model: StrPath | ModelProto | bytes) -> None:
        if isinstance(model, str | os.PathLike):
            self.path = os.fspath(model)
            return
        # The folder holds nothing else that the model could name.
        self._folder = tempfile.TemporaryDirectory()
        self.path = os.fspath(Path(self._folder.name, "model.onnx"))
        if type(model).__name__ == "ONNXProgram":
            cast(Any, model).save(self.path, external_data=True)
            return
        if not isinstance(model, bytes) and not hasattr(model, "SerializeToString"):
            raise TypeError(
                "expected a path, a graph, or a model of ONNX's or PyTorch's, "
                f"not {type(model).__name__}"
            )
        data = model if isinstance(model, bytes) else model.SerializeToString()
        if b"location" in data:
            import onnx  # noqa: PLC0415 - it is slow to import, and seldom needed

            for tensor in onnx.ModelProto.FromString(data).graph.initializer:
                if tensor.data_location == tensor.EXTERNAL:
                    raise ValueError(
                        f"tensor {tensor.name!r} has external data, and a model in memory has no "
                        "folder to find it in; pass the model's path, or load it with its data"
                    )
        Path(self.path).write_bytes(data)


def is_pytorchs(model: object) -> bool:
    """Whether it is a module, an exported program or the file of one."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model).endswith(".pt2")
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)
