"""CPU seconds to compile wide and deep graphs with an empty cache, at two sizes ten times apart."""

import argparse
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import onnx
import onnx.parser


def listed(form: str, numbers: Iterable[int], between: str = ", ") -> str:
    return between.join(form.format(i=i, next=i + 1) for i in numbers)


def tables(n: int) -> str:
    inputs = listed("float[100, 16] t{i}, int64[batch] id{i}", range(n))
    lookups = listed("r{i} = Gather(t{i}, id{i})", range(n), "\n")
    joined = f"y = Concat <axis = 1> ({listed('r{i}', range(n))})"
    return f"({inputs}) => (float[] y) {{ {lookups}\n{joined} }}"


def concat(n: int, length: str = "4") -> str:
    inputs = listed(f"float[{length}] x{{i}}", range(n))
    return f"({inputs}) => (float[] y) {{ y = Concat <axis = 0> ({listed('x{i}', range(n))}) }}"


def casts(n: int) -> str:
    steps = "\n".join(f"x{i + 1} = Cast <to = {1 if i % 2 else 11}> (x{i})" for i in range(n))
    return f"(float[n] x0) => (float[] x{n}) {{ {steps} }}"


def sum_of(n: int) -> str:
    inputs = listed("float[n] x{i}", range(n))
    return f"({inputs}) => (float[] y) {{ y = Sum({listed('x{i}', range(n))}) }}"


def split(n: int) -> str:
    node = f"{listed('y{i}', range(n))} = Split <axis = 1, num_outputs = {n}> (x)"
    return f"(float[n, {4 * n}] x) => ({listed('float[] y{i}', range(n))}) {{ {node} }}"


def slices(n: int) -> str:
    steps = listed("x{next} = Slice(x{i}, one, end)", range(n), "\n")
    bounds = "<int64[1] one = {1}, int64[1] end = {9223372036854775807}>"
    return f"(float[n] x0) => (float[] x{n}) {bounds} {{ {steps} }}"


def loops(n: int) -> str:
    body = f"y{n} = Concat <axis = 0> (x{n}, x0)"
    for i in reversed(range(n)):
        inputs = f"int64 i{i}, bool go{i}, float[] x{i + 1}"
        inner = f"step ({inputs}) => (bool on{i}, float[] y{i + 1})"
        body = f'y{i} = Loop(trips, "", x{i}) <body = {inner} {{ on{i} = Identity(go{i}) {body} }}>'
    return f"(float[n] x0, int64 trips) => (float[] y0) {{ {body} }}"


GRAPHS: dict[str, tuple[Callable[[int], str], int]] = {
    "tables": (tables, 26),
    "ragged-concat": (lambda n: concat(n, "n{i}"), 10),
    "concat": (concat, 100),
    "casts": (casts, 60),
    "sum": (sum_of, 100),
    "split": (split, 100),
    "slices": (slices, 100),
    "loops": (loops, 2),
}


def save(graph: str, path: Path) -> None:
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20]> g ' + graph), path)


def seconds_for(fusewright: Path, graph: str) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as folder:
        save(graph, Path(folder, "m.onnx"))
        start = spent()
        subprocess.run(
            [fusewright.resolve(), "compile", "m.onnx", "-o", ".", "--name", "m"],
            cwd=folder,
            env=os.environ | {"FUSEWRIGHT_CACHE_DIR": f"{folder}/cache"},
            capture_output=True,
            check=True,
        )
        return spent() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fusewright", type=Path)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    arguments = parser.parse_args()
    for name in arguments.graphs:
        make, size = GRAPHS[name]
        small, large = (seconds_for(arguments.fusewright, make(n)) for n in (size, 10 * size))
        times = f"{small:.2f} s at {size}, {large:.2f} s at {10 * size}"
        print(f"{name}: {times}, {large / small:.1f} times", flush=True)


if __name__ == "__main__":
    main()
