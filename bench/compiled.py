"""A model compiled ahead of time and called through its C API, as a service would call it."""

import ctypes
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray


class Compiled:
    def __init__(self, folder: Path, on_gpu: bool = False) -> None:
        self.folder = folder
        self.library = ctypes.CDLL(str(folder / "model.so"))
        self.library.m_error.restype = ctypes.c_char_p
        handle, self.context = ctypes.c_void_p(), ctypes.c_void_p()
        self.check(self.library.m_open(bytes(folder / "m.weights"), ctypes.byref(handle)))
        stream = [None] if on_gpu else []
        self.check(self.library.m_create_context(handle, *stream, ctypes.byref(self.context)))

    @staticmethod
    def link(fusewright: Path, model: Path, folder: Path, *flags: str) -> None:
        command = [fusewright, "compile", model, "-o", folder, "--name", "m", *flags]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        whole = ["-Wl,--whole-archive", f"{folder}/libm.a", "-Wl,--no-whole-archive"]
        shared = str(folder / "model.so")
        subprocess.run(
            ["cc", "-shared", *whole, "-lpthread", "-lm", "-ldl", "-o", shared], check=True
        )

    @staticmethod
    def build(fusewright: Path, model: Path, folder: Path, *flags: str) -> "Compiled":
        Compiled.link(fusewright, model, folder, *flags)
        return Compiled(folder)

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.m_error().decode())

    def bind(
        self, threads: int, dims: list[int], buffers: Iterable[NDArray[Any]]
    ) -> Callable[[], None]:
        """A call on the inputs and then the outputs in `buffers`, which must outlive it."""
        self.library.m_set_threads(threads)
        # A model without symbolic dims has no parameter for them.
        sizes = [(ctypes.c_int64 * len(dims))(*dims)] if dims else []
        addresses = [ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers]
        return lambda: self.check(self.library.m_run(self.context, *sizes, *addresses))
