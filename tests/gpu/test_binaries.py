"""What the vendors' compilers made of the device source."""

import io
import json
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from model_layers import layers_of

from harness import BUILD, fusewright, save_model, shell
from kernels import PATTERNS, SIZES

PTXAS = Path("/usr/local/cuda/bin/ptxas")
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
    assert ".extern .func" not in text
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
            "mma.sync" in body or "wgmma.mma_async" in body,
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
    parameter_info, frame_size = 0x17, 0x11
    # HMMA, IMMA, and HGMMA with A in shared memory and in registers.
    matrix_opcodes = (0x23C, 0x237, 0x9F0, 0xDF0)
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
            any(low & 0xFFF in matrix_opcodes for low, _ in struct.iter_unpack("<QQ", code.data())),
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
            bool(re.search("v_wmma|v_mfma", code[fields["name"]])),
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
        # From sm_90 on, a cubin also counts the kilobyte that the driver reserves.
        shared = max(kernel.shared - 1024 * kind.startswith("sm_90"), 0)
        assert 0 < shared <= 48 << 10 if name.endswith("_tiled") else shared == 0, name
        assert kernel.scratch == 0, name
        tiled = "f16_tiled" if kind.startswith("gfx11") else "_tiled"
        assert kernel.has_matrix_instructions == name.endswith(tiled), name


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


def compiled_steps(model, target, folder, *flags, **environment):
    """The report's groups, each with the kernels in the binaries of its step."""
    flags = ("--json", "--target", target, "--dump-dir", folder, *flags)
    groups = json.loads(fusewright("explain", model, *flags, **environment).stdout)["groups"]
    steps = re.findall(r"^(\S.*)\n((?:  .*\n)+)", (folder / "steps.txt").read_text(), re.M)
    steps = [variants for about, variants in steps if not about.startswith("checks")]
    for group, variants in zip(groups, steps, strict=True):
        group["kernels"] = []
        for name in re.findall(r"kernel-\d+", variants):
            images = (folder / f"{name}.{kind}" for kind in ("cubin", "hsaco", "ptx"))
            group["kernels"] += read(next(path for path in images if path.exists())).values()
    return groups


def require_nvcc(target):
    if target.startswith("cuda") and not PTXAS.exists():
        pytest.skip("machine code takes the CUDA Toolkit")


@pytest.mark.parametrize(
    ("target", "compiler"),
    [("cuda:sm_90", "nvcc"), ("cuda:sm_90a", "clang-19"), ("rocm:gfx1100", "clang-19")],
)
def test_the_default_schedules_do_not_spill(target, compiler, tmp_path):
    chosen = {"FUSEWRIGHT_GPU_COMPILER": compiler} if compiler != "nvcc" else require_nvcc(target)
    groups = compiled_steps(save_model(tmp_path, FAMILIES), target, tmp_path, **chosen or {})
    found = [kernel for group in groups for kernel in group["kernels"]]
    assert len(found) >= 9
    assert [kernel.scratch for kernel in found] == [0] * len(found)
    if compiler != "nvcc" and target.startswith("cuda") and PTXAS.exists():
        for path in tmp_path.glob("*.ptx"):
            shell(PTXAS, f"-arch={target.removeprefix('cuda:')}", path, "-o", os.devnull)


INTEGER_PRODUCTS = """(uint8[256, 384] x, int8[384, 512] w, uint8[2, 32, 28, 28] image,
                       int8[64, 32, 3, 3] filters) => (int32[256, 512] a, int32[2, 64, 28, 28] b)
                      <uint8 zero = {3}> {
    a = MatMulInteger(x, w, zero)
    b = ConvInteger<pads = [1, 1, 1, 1]>(image, filters, zero)
}"""


@pytest.mark.parametrize("target", ["cuda:sm_80", "rocm:gfx90a", "rocm:gfx942", "rocm:gfx1100"])
def test_integer_products_are_in_matrix_instructions(target, tmp_path):
    require_nvcc(target)
    groups = compiled_steps(save_model(tmp_path, INTEGER_PRODUCTS), target, tmp_path)
    products = [group for group in groups if group["instruction"]]
    assert len(products) == 2
    for group in products:
        assert re.search("[siu]8", group["instruction"])
        matrix = [kernel for kernel in group["kernels"] if kernel.has_matrix_instructions]
        assert matrix
        assert [kernel.scratch for kernel in matrix] == [0] * len(matrix)


def test_an_architecture_that_nvcc_has_dropped_is_left_to_clang(tmp_path):
    model = save_model(tmp_path, "(float[n, 8] x) => (float[n, 8] y) { y = Softmax(x) }")
    (group,) = compiled_steps(model, "cuda:sm_70", tmp_path)
    assert group["kernels"]


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90a", "rocm:gfx942"])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_the_flops_of_models_are_in_matrix_instructions(target, dtype, tmp_path):
    """FUSEWRIGHT_MODELS may name the folder of bench/gpu_models.py, to take its whole models."""
    require_nvcc(target)
    folder = os.environ.get("FUSEWRIGHT_MODELS")
    models = (
        sorted(Path(folder).glob(f"*-{dtype}.onnx")) if folder else [layers_of(dtype, tmp_path)]
    )
    assert models
    for model in models:
        dump = tmp_path / model.stem
        sizes = ["--dim=side=224"] * model.name.startswith("resnet")
        groups = compiled_steps(model, target, dump, *sizes)
        on_tensor_cores = 0
        for group in groups:
            matrix = [kernel for kernel in group["kernels"] if kernel.has_matrix_instructions]
            assert bool(matrix) == (group["instruction"] is not None), group["nodes"]
            assert [kernel.scratch for kernel in matrix] == [0] * len(matrix), group["nodes"]
            on_tensor_cores += group["flops"] * bool(matrix)
        assert on_tensor_cores >= 0.95 * sum(group["flops"] for group in groups) > 0
