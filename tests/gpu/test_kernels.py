"""The SparseFlow library's device source, on the emulator."""

import functools
import os
import re
import sys

import pytest

import kernels
from device import Device, GpuError
from harness import BUILD, ROOT, shell

pytestmark = pytest.mark.unsanitized
SOURCE = BUILD / "sparseflow/sparseflow.cu"
DRIVER = BUILD / "lib/fusewright/libemulator-driver.so"


def compile_source(source, folder, architecture="sm_80", keep="."):
    """An image for the emulator, with the kernels whose names match `keep`."""
    whole = re.compile(r"^FW_KERNEL\(\d+\) (\w+)\(.*?^FW_EXPORT\(\w+\)", re.M | re.S)
    (folder / "k.cu").write_text(whole.sub(lambda m: m[0] * bool(re.search(keep, m[1])), source))
    tool = BUILD / "generators/sparseflow/sparseflow_device_image"
    target = f"gpu-emulator:{architecture}"
    shell(tool, folder / "k.cu", target, folder / "k.so", "unused", folder / "unused.c")
    return folder / "k.so"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return compile_source(SOURCE.read_text(), tmp_path_factory.mktemp("image"))


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_GPU_DRIVER", str(DRIVER))
    return Device()


def test_the_bundle_passes_under_every_geometry_and_needs_no_halide(image, tmp_path):
    bundle = tmp_path / "a bundle"
    flags = ("--targets", "gpu-emulator", "--no-examples", "--no-timings")
    shell(sys.executable, ROOT / "tools/make_gpu_bundle.py", BUILD, bundle, *flags)
    for library in bundle.rglob("*.so"):
        assert not re.search("Halide|LLVM|fusewright|stdc", shell("ldd", library).stdout)
    report = tmp_path / "report.md"
    script = (sys.executable, "-S", bundle / "check_gpu.py", "--report", report)

    assert (tmp_path / "a bundle.tar.xz").exists()
    shell(*script, "--image", image, "--small", "--slowness=10", FUSEWRIGHT_GPU_DRIVER=DRIVER)
    text = report.read_text()
    assert len(re.findall("passed: .*frozen kernels", text)) >= 6
    for part in (
        "one thread in all",
        "3-D block",
        "tiled kernels, bf16",
        "launchers",
        "flash_causal",
    ):
        assert re.search(f"passed: .*{part}", text)
    assert "compiled graph, unfused" in text

    shell(*script, "--parts=templates", "--slowness=0.001", status=1, FUSEWRIGHT_GPU_DRIVER=DRIVER)
    assert "FAILED: templates was stopped" in report.read_text()
    shell(*script, status=1, FUSEWRIGHT_GPU_DRIVER=os.devnull)
    assert "FAILED: there is no CUDA or HIP driver" in report.read_text()


@pytest.mark.parametrize("architecture", ["gfx942", "gfx1100"])
def test_the_tiles_of_amd_gpus(device, architecture, tmp_path):
    module = device.load(
        compile_source(SOURCE.read_text(), tmp_path, architecture, "(_f16|f32)_tiled")
    )
    for dtype in ("f16", "f32"):
        kernels.check_tiled(device, module, dtype)


def check_one_tile(device, source, folder):
    name = "sparseflow_gpu_matmul_2_4_f16_tiled"
    module = device.load(compile_source(source, folder, keep=name))
    launch = functools.partial(device.launch, module, name, (1, 1, 1), (256, 1, 1))
    kernels.check_matmul(device, launch, "f16", (2, 4), (256, 128, 160))


def test_wrong_matrix_instructions_are_found_and_avoided(device, tmp_path, capfd):
    source = SOURCE.read_text().replace("Role == fw_a ? j % 2 : j / 2", "j % 2")
    with pytest.raises(GpuError, match="is wrong"):
        check_one_tile(device, source, tmp_path)
    image = compile_source(source, tmp_path, keep="matmul_2_4_f16")
    launchers = kernels.Launchers(BUILD / "sparseflow/libsparseflow.so", True, image)
    for _ in range(2):
        launch = launchers.launcher("matmul_f16", 2, 4)
        kernels.check_matmul(device, launch, "f16", (2, 4), (70, 64, 16))
    assert capfd.readouterr().err.count("f16_tiled is wrong on this device") == 1


def test_a_write_past_the_end_is_reported_and_the_caller_lives(image):
    program = f"""
import sys; sys.path.insert(0, {str(ROOT / "generators/tuning/scripts")!r})
from ctypes import c_int32, c_void_p
from pathlib import Path
from device import Device
gpu = Device()
short = [c_void_p(gpu.upload(bytes(size))) for size in (16, 16, 12, 4)]
module = gpu.load(Path({str(image)!r}))
gpu.launch(module, "sparseflow_gpu_matmul_2_4_f32", (1, 1, 1), (1, 1, 1), short + [c_int32(2)] * 3)
"""
    errors = shell(sys.executable, "-c", program, status=1, FUSEWRIGHT_GPU_DRIVER=DRIVER).stderr
    assert "AddressSanitizer: heap-buffer-overflow" in errors
    assert "cuLaunchKernel failed with code 719" in errors
