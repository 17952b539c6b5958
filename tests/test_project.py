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


def test_code_in_the_docs_is_quoted_from_the_examples():
    def squeeze(text):
        return " ".join(text.split())

    files = [p for p in (ROOT / "examples").rglob("*") if p.suffix in (".c", ".cpp", ".py", ".txt")]
    examples = squeeze("".join(p.read_text() for p in files))
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    blocks = [
        b
        for p in pages
        for b in re.findall(r"```(?:c|cpp|cmake|python)\n(.*?)```", p.read_text(), re.S)
    ]
    assert blocks
    for block in blocks:
        assert squeeze(block) in examples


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
