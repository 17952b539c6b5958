"""What the vendors' compilers made of the device source."""

import io
import re
import shutil
import struct
from dataclasses import dataclass

import pytest
from elftools.elf.elffile import ELFFile

from harness import BUILD, fusewright, save_model, shell
from kernels import PATTERNS, SIZES

MATMULS = [f"sparseflow_gpu_matmul_{n}_{m}_{dtype}" for n, m in PATTERNS for dtype in SIZES]
ARGUMENTS = {name + tail: [8, 8, 8, 8, 4, 4, 4] for name in MATMULS for tail in ("", "_tiled")} | {
    f"sparseflow_gpu_gather_concat_{form}_{dtype}": [*segments, 8, 8, 8]
    for form, segments in (("2", [32, 32]), ("3", [32, 32, 32]), ("n", [8, 4]))
    for dtype in SIZES
}


@dataclass
class Kernel:
    arguments: list
    shared: int
    scratch: int  # bytes of stack, and registers that were spilled
    has_matrix_instructions: bool


def undefined_symbols(elf):
    symbols = elf.get_section_by_name(".symtab").iter_symbols()
    # The driver itself defines those that start with ".nv".
    return [s.name for s in symbols if s["st_shndx"] == "SHN_UNDEF" and re.match(r"\w", s.name)]


def read_ptx(path):
    text = path.read_text()
    assert ".extern" not in text
    shared = {name: int(size) for name, size in re.findall(r"\.shared .* (\S+)\[(\d+)\]", text)}
    return {
        name: Kernel(
            [
                int(count or 1) * int(bits) // 8
                for bits, count in re.findall(
                    r"\.param .*?\.[ubs](\d+) .*?(?:\[(\d+)\])?,?\n", head
                )
            ],
            sum(size for array, size in shared.items() if array in body),
            body.count(".local"),
            "mma.sync" in body,
        )
        for name, head, body in re.findall(r"\.entry (\w+)\((.*?\n)\)(.*?)\n}\n", text, re.S)
    }


def attributes(section):
    """The records of a cubin's .nv.info section that have a size of their own."""
    data = section.data()
    while data:
        form, kind, size = struct.unpack_from("<BBH", data)
        size *= form == 4
        yield kind, data[4 : 4 + size]
        data = data[4 + size :]


def read_cubin(path):
    parameter_info, frame_size, hmma_opcode = 0x17, 0x11, 0x23C
    elf = ELFFile(io.BytesIO(path.read_bytes()))
    assert not undefined_symbols(elf)
    frames = {}
    for kind, value in attributes(elf.get_section_by_name(".nv.info")):
        if kind == frame_size:
            symbol, size = struct.unpack("<II", value)
            frames[elf.get_section_by_name(".symtab").get_symbol(symbol).name] = size
    found = {}
    for code in elf.iter_sections():
        if not code.name.startswith(".text."):
            continue
        name = code.name.removeprefix(".text.")
        records = attributes(elf.get_section_by_name(f".nv.info.{name}"))
        parameters = sorted(
            struct.unpack("<IHHI", v) for kind, v in records if kind == parameter_info
        )
        shared = elf.get_section_by_name(f".nv.shared.{name}")
        found[name] = Kernel(
            [packed >> 18 for *_, packed in parameters],
            shared["sh_size"] if shared else 0,
            frames[name],
            any(low & 0xFFF == hmma_opcode for low, _ in struct.iter_unpack("<QQ", code.data())),
        )
    return found


def read_hsaco(path):
    assert not undefined_symbols(ELFFile(io.BytesIO(path.read_bytes())))
    listing = shell("llvm-objdump-19", "-d", path).stdout
    code = dict(re.findall(r"<(\w+)>:\n(.*?)(?=\n\n|\Z)", listing, re.S))
    found = {}
    for notes in shell("llvm-readelf-19", "--notes", path).stdout.split("\n  - ")[1:]:
        fields = dict(re.findall(r"^    \.(\w+): +(\S+)", notes, re.M))
        if "name" not in fields:
            continue
        sizes = re.findall(r"\.size: +(\d+)\s+\.value_kind: +(?:by_value|global_buffer)", notes)
        found[fields["name"]] = Kernel(
            list(map(int, sizes)),
            int(fields["group_segment_fixed_size"]),
            int(fields["private_segment_fixed_size"]) + int(fields["vgpr_spill_count"]),
            bool(re.search("v_wmma" if "gfx11" in path.name else "v_mfma", code[fields["name"]])),
        )
    return found


def read(path):
    return {".ptx": read_ptx, ".cubin": read_cubin, ".hsaco": read_hsaco}[path.suffix](path)


@pytest.mark.parametrize(
    "kind", ["ptx", "sm_80.cubin", "sm_90.cubin", "gfx90a.hsaco", "gfx942.hsaco", "gfx1100.hsaco"]
)
def test_the_library(kind):
    path = BUILD / f"sparseflow/sparseflow.{kind}"
    if path.suffix == ".cubin" and not path.exists():
        pytest.skip("cubins take the CUDA Toolkit")
    found = read(path)
    assert {name: kernel.arguments for name, kernel in found.items()} == ARGUMENTS
    for name, kernel in found.items():
        assert 0 < kernel.shared <= 48 << 10 if name.endswith("_tiled") else kernel.shared == 0, (
            name
        )
        assert kernel.scratch == 0, name
        assert kernel.has_matrix_instructions == name.endswith("f16_tiled"), name


FAMILIES = """(float[n, 512] x, float[512, 512] w, float[2048, 512] many, float[1, 8, 20, 20] image,
               float[16, 8, 3, 3] filters, float[2, n, 128] q, int64[n] ids)
           => (float[n, 512] a, float[2048, 1024] b, float[1, 16, 20, 20] c, float[2, n, 128] d,
               float[n, 1024] e, float[512, n] f) {
    product = MatMul(x, w)
    active = Gelu(product)
    a = Softmax(active)
    wide = Concat<axis = 1>(w, w)
    b = MatMul(many, wide)
    c = Conv<pads = [1, 1, 1, 1]>(image, filters)
    keys = Transpose<perm = [0, 2, 1]>(q)
    scores = MatMul(q, keys)
    weights = Softmax(scores)
    d = MatMul(weights, q)
    rows = Gather(w, ids)
    e = Concat<axis = 1>(rows, x)
    sine = Sin(x)
    f = Transpose(sine)
}"""

# Keeps a copy of each image that the compiler makes.
SPY = """#!/bin/sh
"$REAL" "$@" || exit
for image; do :; done
[ "$1" = --version ] || cp "$image" "$(mktemp -p "$KEPT" --suffix "$SUFFIX")"
"""


@pytest.mark.parametrize(
    ("target", "compiler", "suffix"),
    [
        ("cuda:sm_90", "/usr/local/cuda/bin/nvcc", ".cubin"),
        ("cuda:sm_80", "/usr/bin/clang-19", ".ptx"),
        ("rocm:gfx942", "/usr/bin/clang-19", ".hsaco"),
    ],
)
def test_the_default_schedules_do_not_spill(target, compiler, suffix, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    spy = tmp_path / "spy"
    spy.write_text(SPY)
    spy.chmod(0o755)
    fusewright(
        *("compile", save_model(tmp_path, FAMILIES), "-o", tmp_path, "--name", "m"),
        *("--target", target),
        FUSEWRIGHT_GPU_COMPILER=spy,
        FUSEWRIGHT_CACHE_DIR=tmp_path / "cache",
        REAL=compiler,
        KEPT=tmp_path,
        SUFFIX=suffix,
    )
    found = [kernel for path in tmp_path.glob(f"*{suffix}") for kernel in read(path).values()]
    assert len(found) >= 9
    assert [kernel.scratch for kernel in found] == [0] * len(found)
    assert 0 < max(kernel.shared for kernel in found) <= 48 << 10
