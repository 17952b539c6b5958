"""Print the megabytes that calls add to a process that has opened a model.

    memory.py COMPILED_FOLDER | ONNX_FILE  INPUTS.npz  OUTPUT_SHAPE  DIM...

The input and the output buffers are there beforehand. Our weights are a mapped file, and so are not
counted, however late their pages are read.
"""

import ctypes
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from compiled import Compiled


def anonymous_bytes() -> int:
    ctypes.CDLL(None).malloc_trim(0)
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def main() -> None:
    model, inputs = Path(sys.argv[1]), dict(np.load(sys.argv[2]))
    out = np.ones([int(extent) for extent in sys.argv[3].split(",")], np.float32)
    if model.is_dir():
        call = Compiled(model).bind(2, list(map(int, sys.argv[4:])), [*inputs.values(), out])
    else:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        name = session.get_outputs()[0].name
        binding.bind_output(name, "cpu", 0, out.dtype, out.shape, out.ctypes.data)

        def call() -> None:
            session.run_with_iobinding(binding)

    before = anonymous_bytes()
    for _ in range(3):
        call()
    print((anonymous_bytes() - before) / 1e6)


if __name__ == "__main__":
    main()
