"""The rules that hold the tree together."""

import re

from harness import BUILD, ROOT, shell

MAY_USE = {
    "runtime": [],
    "dsl": ["runtime"],
    "schedules": ["runtime", "dsl"],
    "ops": ["runtime", "dsl", "schedules"],
    "fusion": ["runtime", "dsl", "schedules"],
    "sharding": ["runtime", "dsl", "schedules", "ops"],
    "generators": ["runtime", "dsl", "schedules", "ops", "fusion", "sharding"],
    "frontends": ["runtime", "dsl", "schedules", "ops", "fusion", "sharding", "generators"],
}


def sources(layer):
    return [p for p in (ROOT / layer).rglob("*") if p.suffix in (".h", ".cpp")]


def includes(path):
    return re.findall(r"^#include <(.*)>", path.read_text(), re.M)


def test_each_folder_includes_only_those_below_it():
    assert {p.name for p in (BUILD / "include/fusewright").iterdir()} == set(MAY_USE)
    for layer, below in MAY_USE.items():
        for path in sources(layer):
            used = {name.split("/")[1] for name in includes(path) if name.startswith("fusewright/")}
            assert used <= {layer, *below}, path


# Within a layer, which subfolders each may include. The layer's own files tie them together.
SUBFOLDERS_MAY_USE = {
    "schedules/cpu/gemm": ["schedules/cpu"],
    "schedules/cpu/winograd": ["schedules/cpu"],
    "runtime/cpu/microkernels": ["runtime/cpu"],
    "runtime/sparseflow": ["runtime/cpu", "runtime/gpu"],
    "dsl/analysis": ["dsl/halide"],
    "dsl/reference": ["dsl/halide"],
    "dsl/stages": ["dsl/halide", "dsl/analysis"],
    "schedules/gpu": ["schedules/gpu/simt", "schedules/gpu/templates"],
    "schedules/gpu/simt": ["schedules/gpu"],
    "schedules/gpu/templates": ["schedules/gpu", "schedules/lowering"],
    "sharding/synthesis": ["sharding/rules"],
    "sharding/planner": ["sharding/rules", "sharding/derived"],
    "generators/gpu": ["generators/support"],
    "generators/gpu/emulator": ["generators/gpu/device", "generators/gpu/templates"],
    "generators/kernel": ["generators/support", "generators/gpu"],
    "generators/program": ["generators/support", "generators/kernel"],
    "generators/sparseflow": ["generators/support", "generators/gpu", "generators/kernel"],
    "generators/tuning": [
        "generators/support",
        "generators/kernel",
        "generators/checking",
        "generators/program",
    ],
    "frontends/onnx/rules": ["frontends/onnx"],
    "frontends/cli": ["frontends/onnx"],
    "frontends/python": ["frontends/onnx"],
}


def test_each_subfolder_includes_only_those_that_it_may():
    for layer in MAY_USE:
        for path in sources(layer):
            folder = str(path.parent.relative_to(ROOT))
            own = [name for name in includes(path) if name.startswith(f"fusewright/{layer}/")]
            used = {name.removeprefix("fusewright/").rpartition("/")[0] for name in own}
            assert folder == layer or used <= {
                layer,
                folder,
                *SUBFOLDERS_MAY_USE.get(folder, []),
            }, path


def test_graphs_are_built_and_run_without_halide_h():
    names = ["ops/nn", "dsl/control", "dsl/verify", "fusion/fusion", "generators/check"]
    public = [ROOT / f"{name}.h" for name in names]
    planning = [path for path in sources("sharding") if path.parent.name != "derived"]
    reached = {*public, *sources("runtime"), *planning, *sources("frontends")}
    waiting = list(reached)
    while waiting:
        path = waiting.pop()
        assert "Halide.h" not in includes(path), path
        ours = [name for name in includes(path) if name.startswith("fusewright/")]
        found = {ROOT / name.removeprefix("fusewright/") for name in ours}
        waiting += found - reached
        reached |= found


def test_the_steering_example():
    fused, rejected = shell(BUILD / "examples/steer").stdout.splitlines()
    assert fused == "my-lookups of 3 ops"
    assert "each need a loop nest of their own" in rejected


def test_the_layer_example():
    lines = shell(BUILD / "examples/layer").stdout.splitlines()
    assert lines[0] == "1 kernel"
    assert lines[-2:] == ["[0, 7, 19]", "[2, 15, 28, 0, 0, 7]"]


def test_the_loop_example():
    assert shell(BUILD / "examples/grow").stdout.splitlines() == ["[3, 6, 6, 12]", "[9, 27]"]
