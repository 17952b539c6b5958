"""Race our back end of torch.compile against Inductor, with freezing on for both.

Each model is compiled in a process of its own, with empty caches.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import fusewright.torch  # noqa: F401 - it registers the back end
import torch
import torch._inductor.config

from timing import FAIR_MEMORY, Call, race, restart_with
from torch_models import MODELS

BACKENDS = ("fusewright", "inductor")


def ratio(calls: dict[str, Call], threads: int) -> float:
    ours, theirs = ({name: calls[name]} for name in BACKENDS)
    times = race(ours, theirs, threads, lambda: None)
    return statistics.median(times["inductor"]) / statistics.median(times["fusewright"])


def measure(name: str) -> dict[str, float]:
    torch._inductor.config.freezing = True
    model = MODELS[name]()
    inputs = model.inputs(1)
    # What PyTorch does once in a process counts for neither.
    torch.compile(model.module.eval().forward, backend="aot_eager")
    torch.compile(lambda x: x + 1, backend="aot_eager")(torch.ones(1))
    figures: dict[str, float] = {}
    # Inductor compiles for a number of threads.
    for threads in (2, 1):
        torch.compiler.reset()
        torch.set_num_threads(threads)
        calls: dict[str, Call] = {}
        for backend in BACKENDS:
            calls[backend] = partial(model.runner(backend=backend, dynamic=False), inputs)
            start = time.perf_counter()
            calls[backend]()
            figures.setdefault(backend, time.perf_counter() - start)
        figures[str(threads)] = ratio(calls, threads)
    return figures


def overhead() -> float:
    """The microseconds that a tiny call takes beyond those of a back end that does nothing."""
    x = torch.ones(4)
    backends = {"fusewright": "fusewright", "nothing": lambda *_: lambda x: (x,)}
    calls = {
        name: partial(torch.compile(lambda x: x + 1, backend=b), x) for name, b in backends.items()
    }
    times = race(calls, {}, 1, lambda: None)
    return statistics.median(times["fusewright"]) - statistics.median(times["nothing"])


def main() -> None:
    restart_with(FAIR_MEMORY)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--child", choices=MODELS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    if arguments.child:
        print(json.dumps(measure(arguments.child)))
        return
    print(f"A call adds {overhead():.1f} us.")
    rows = []
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            caches = {
                "FUSEWRIGHT_CACHE_DIR": f"{folder}/ours",
                "TORCHINDUCTOR_CACHE_DIR": f"{folder}/theirs",
            }
            command = [sys.executable, __file__, "--child", name]
            row = json.loads(
                subprocess.check_output(command, env=os.environ | caches).splitlines()[-1]
            )
        rows.append(row)
        seconds = f"{row['fusewright']:.0f} s and {row['inductor']:.0f} s to compile"
        print(f"{name:<12} {row['1']:.2f} {row['2']:.2f}   {seconds}", flush=True)
    if rows:
        means = (statistics.geometric_mean(row[threads] for row in rows) for threads in "12")
        print(f"{'Mean':<12}", *(f"{mean:.2f}" for mean in means))


if __name__ == "__main__":
    main()
