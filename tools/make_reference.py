"""Prints docs/reference.md: the declarations of the public headers, each under its comment."""

import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHAPTERS = {
    "Writing an op": [
        "dsl/tensor.h",
        "dsl/recurrence.h",
        "dsl/math.h",
        "dsl/type.h",
        "dsl/attributes.h",
        "dsl/registry.h",
    ],
    "Writing a schedule": [
        "schedules/kernel.h",
        "schedules/families.h",
        "schedules/gpu/families.h",
    ],
    "Building a graph": ["ops/ops.h", "ops/nn.h", "dsl/control.h"],
    "Compiling and running": ["generators/compile.h", "generators/session.h", "generators/check.h"],
}
NOISE = re.compile(
    r"""^\#.*\n | ^(namespace\ .*\{|\}\ \ //\ namespace.*|using\ Halide::.*)\n
    | ^template\ <>\nstruct\ fmt::.*\n | \[\[(nodiscard|noreturn)\]\]\ | ^inline\ (?!constexpr)
    | \n\ private:\n(?s:.*?)(?=^\};)""",
    re.MULTILINE | re.VERBOSE,
)
BODY = re.compile(r"^(\w[^=\n]*\)) \{(?: .* |\n(?s:.*?)^)\}$", re.MULTILINE)


def runs(text: str) -> Iterator[tuple[str, str]]:
    """Each comment at the left margin, with the code up to the next one."""
    for comment, code in re.findall(r"((?:^//.*\n)*)((?:^(?!//).*\n)*)", text, re.MULTILINE):
        prose = re.sub(r"^//+ ?", "", comment, flags=re.MULTILINE).strip()
        yield prose, re.sub(r"\n{3,}", "\n\n", code).strip()


def section(header: str) -> Iterator[str]:
    yield f"### `<fusewright/{header}>`"
    for prose, code in runs(BODY.sub(r"\1;", NOISE.sub("", (ROOT / header).read_text()))):
        if prose:
            yield prose
        if code:
            yield f"```cpp\n{code}\n```"


def page() -> str:
    parts = [
        "# C++ reference",
        "`tools/make_reference.py` generates this page from the headers. All of it is in the\n"
        "namespace `fusewright`, but for `math::` and `gpu::`.\n"
        "[Graphs and ops](ops.md) says how the parts fit.",
    ]
    for title, headers in CHAPTERS.items():
        parts.append(f"## {title}")
        for header in headers:
            parts += section(header)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
