"""Mistakes in a template. Hardware would forgive some on most runs, and the emulator must not."""

import re
import shutil

import pytest

from harness import BUILD, shell

pytestmark = pytest.mark.unsanitized
PRODUCT = ("op:matmul", "--shape", "f16[256,640]", "--shape", "f16[640,512]")
WINDOWS = ("op:channels_last_conv", "--shape", "f16[4,26,26,64]", "--shape", "f16[3,3,64,64]")
WRONG = "values differ"

# Each has the GPU, the graph, the file, a text in it, what replaces that, and the report.
MISTAKES = {
    "no wait for cp.async": (
        "sm_80",
        PRODUCT,
        "gemm_multistage.h",
        "fw_cp_async_wait<P::stages - 2>();",
        "",
        "in flight",
    ),
    "no barrier after it": (
        "sm_80",
        PRODUCT,
        "gemm_multistage.h",
        "- 2>();\n        fw_barrier();",
        "- 2>();",
        WRONG,
    ),
    "no wait for a full stage": (
        "sm_90a",
        PRODUCT,
        "pipeline.h",
        "fw_mbarrier_wait(full + at.stage, at.parity);",
        "",
        "mbarrier|flight|wait at",
    ),
    "no wait for wgmma": ("sm_90a", PRODUCT, "gemm_wgmma.h", "fw_wgmma_wait<1>();", "", WRONG),
    "a wrong parity": (
        "sm_90a",
        PRODUCT,
        "pipeline.h",
        "at.parity ^ 1",
        "at.parity",
        "others never reach",
    ),
    "no proxy fence": (
        "sm_90a",
        WINDOWS,
        "pipeline.h",
        "(Loader::by_cp_async) fw_fence",
        "(false) fw_fence",
        "no fence.proxy.async",
    ),
    "a wrong swizzle in a descriptor": (
        "sm_90a",
        PRODUCT,
        "tile.h",
        "== 128 ? 1 :",
        "== 128 ? 2 :",
        WRONG,
    ),
    "a wrong swizzle in a loader": (
        "sm_90a",
        WINDOWS,
        "tile.h",
        "row % 8 * row_bytes",
        "row % 4 * row_bytes",
        WRONG,
    ),
    "a wrong layout of accumulators": (
        "sm_80",
        PRODUCT,
        "mma.h",
        "lane / 4 + 8 * row_slot(i)",
        "lane / 4 * 2 + row_slot(i)",
        WRONG,
    ),
    "a wrong layout of an MFMA fragment": (
        "gfx942",
        PRODUCT,
        "mma.h",
        "return lane / 16 * 4 + i;",
        "return (3 - lane / 16) * 4 + i;",
        WRONG,
    ),
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """The compiler reads its templates from beside its library, so a copy can have others."""
    folder = tmp_path_factory.mktemp("compiler")
    shutil.copytree(BUILD / "lib", folder / "lib", symlinks=True)
    return folder / "lib"


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_emulator_catches(mistake, copy):
    architecture, graph, name, right, wrong, report = MISTAKES[mistake]
    path = copy / "fusewright/templates" / name
    original = path.read_text()
    assert original.count(right) == 1
    path.write_text(original.replace(right, wrong))
    command = (
        BUILD / "bin/fusewright",
        "verify",
        *graph,
        "--target",
        f"gpu-emulator:{architecture}",
    )
    try:
        assert re.search(report, shell(*command, status=1, LD_LIBRARY_PATH=copy).stderr)
    finally:
        path.write_text(original)
    shell(*command, LD_LIBRARY_PATH=copy)
