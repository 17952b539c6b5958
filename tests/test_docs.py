"""The manual's examples run, and its generated pages and its links are current."""

import os
import re
import shutil

import numpy as np
import pytest

import make_reference
from harness import BUILD, ROOT, floats, save_model, shell

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, languages):
    return re.findall(rf"```({languages})\n(.*?)```", page.read_text(), re.S)


def squeeze(text):
    return " ".join(text.split())


def run_in(folder, script):
    path = f"{BUILD / 'bin'}:{os.environ['PATH']}"
    return shell("sh", "-ec", f'cd "$0"\n{script}', folder, PATH=path).stdout


def test_code_is_quoted_from_the_examples():
    suffixes = (".c", ".cpp", ".h", ".py", ".txt")
    files = [p for p in (ROOT / "examples").rglob("*") if p.suffix in suffixes]
    examples = squeeze("".join(p.read_text() for p in files))
    written = [page for page in PAGES if page.name != "reference.md"]
    quoted = [code for page in written for _, code in blocks(page, "c|cpp|cmake|python")]
    assert quoted
    for code in quoted:
        assert squeeze(code) in examples


def test_the_tutorial_prints_what_it_shows(tmp_path):
    for name in "libtutorial.so", "service":
        (tmp_path / name).symlink_to(BUILD / "examples" / name)
    steps = blocks(ROOT / "docs/tutorial.md", "sh|text")
    assert len(steps) > 10
    printed = ""
    for language, text in steps:
        if language == "sh":
            printed = squeeze(run_in(tmp_path, text))
        else:
            assert all(squeeze(part) in printed for part in text.split("…")), printed


LAYER = """(float[batch, 3, 4, 4] x) => (float[] y) <float[2, 3, 1, 1] w = {1, 2, 3, 4, 5, 6}>
    {[conv1] c = Conv(x, w) [relu1] y = Relu(c)}"""
CACHE = """(float[1, 2] x, float[n, 2] "past_key_values.0") => (float[] y, float[] "present.0")
    {"present.0" = Concat<axis = 0>("past_key_values.0", x) y = ReduceSum("present.0")}"""


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name != "tutorial.md" and blocks(p, "sh")], ids=lambda p: p.name
)
def test_commands(page, dlrm):
    """`make`, MPI, packed candidates and a language model's proposals have tests of their own."""
    folder = dlrm.parent
    save_model(folder, CACHE if page.name == "state.md" else LAYER)
    np.save(folder / "x.npy", floats(1, 3, 4, 4))
    shutil.copy(ROOT / "examples/score.c", folder)
    for line in "".join(text for _, text in blocks(page, "sh")).splitlines():
        if line.startswith(("fusewright ", "cc ")) and not re.search("--pack|--proposer", line):
            run_in(folder, re.sub(r"--budget \d+", "--budget 1", line))


def test_the_reference_is_current():
    page = (ROOT / "docs/reference.md").read_text()
    assert make_reference.page() == page, "run: python tools/make_reference.py > docs/reference.md"


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
