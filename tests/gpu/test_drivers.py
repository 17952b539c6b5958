"""The launchers and compiled graphs, with drivers that are absent, empty or stand-ins."""

import ctypes
import json
import re
from ctypes import byref, c_int32, c_int64, c_void_p
from pathlib import Path

import numpy as np
import pytest

from device import Device, GpuError, first_library
from harness import BUILD, check_against_oracle, floats, fusewright, run, save_model, shell
from kernels import Launchers

LIBRARY = BUILD / "sparseflow/libsparseflow.so"
STREAM = 0x5EED
# For each vendor: a target, its number in an image, and that of a GPU that we have nothing for.
GPUS = {"cuda": ("cuda:sm_90", 90, 70), "hip": ("rocm:gfx942", 0x4C, 0x2C)}
LAYERS = """(float[n, 4] x) => (float[n, 2] y) <float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}> {
    weights = Softmax(x)
    product = MatMul(weights, w)
    y = Softmax<axis = 0>(product)
}"""

LOOKUPS = """(int64[n] ids) => (float[n] y)
             <float[3] table = {1, 2, 3}> {
    first = Gather(table, ids)
    shares = Softmax(first)
    places = Cast<to = 7>(shares)
    y = Gather(table, places)
}"""


@pytest.fixture(params=GPUS)
def vendor(request, monkeypatch):
    driver = BUILD / f"tests/libstand_in_{request.param}.so"
    if not driver.exists():
        pytest.skip("the vendor's headers are not installed")
    monkeypatch.setenv("FUSEWRIGHT_GPU_DRIVER", str(driver))
    monkeypatch.setenv("STAND_IN_MACHINE", str(GPUS[request.param][1]))
    return request.param


def requests(capfd):
    return [line for line in capfd.readouterr().out.splitlines() if "primary" not in line]


def open_library(folder):
    """Links and opens the model "m", with a context on STREAM."""
    shell("cc", "-std=c99", "-Wall", "-Werror", "-pedantic", "-fsyntax-only", folder / "m.h")
    libraries = (folder / "libm.a", "-lpthread", "-lm", "-ldl")
    shell("cc", "-shared", "-u", "m_run", "-Wl,--no-undefined", *libraries, "-o", folder / "m.so")
    library = ctypes.CDLL(str(folder / "m.so"))
    library.m_error.restype = ctypes.c_char_p
    opened, context = c_void_p(), c_void_p()
    assert library.m_open(bytes(folder / "m.weights"), byref(opened)) == 0
    assert library.m_create_context(opened, c_void_p(STREAM), byref(context)) == 0
    return library, opened, context


def matmul_arguments(*sizes):
    return [*[c_void_p(256)] * 4, *map(c_int32, sizes)]


@pytest.mark.unsanitized
@pytest.mark.parametrize("is_cuda", [True, False])
def test_no_driver(is_cuda, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_GPU_DRIVER", "/nowhere/libdriver.so")
    with pytest.raises(GpuError, match=r"error 7: there is no \w+ driver: .*nowhere.*; install"):
        Launchers(LIBRARY, is_cuda)


@pytest.mark.unsanitized
@pytest.mark.parametrize("library", ["/usr/local/cuda/lib64/stubs/libcuda.so", "libamdhip64.so.5"])
def test_a_real_library_and_no_device(library, monkeypatch):
    if first_library([library]) is None or Path("/dev/kfd").exists():
        pytest.skip("the library is not installed, or there is a device")
    monkeypatch.setenv("FUSEWRIGHT_GPU_DRIVER", library)
    with pytest.raises(GpuError, match=r"error 7: the \w+ driver finds no device"):
        Launchers(LIBRARY, "cuda" in library)


@pytest.mark.unsanitized
def test_the_launchers_queue_one_kernel_on_the_stream(vendor, capfd, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_SPARSEFLOW_WGMMA", "1")
    launchers = Launchers(LIBRARY, vendor == "cuda")
    has_binary = vendor == "hip" or (LIBRARY.parent / "sparseflow.sm_90.cubin").exists()
    assert requests(capfd) == ["load" if has_binary else "load PTX"]
    launch = launchers.launcher("matmul_f32", 2, 4, stream=STREAM)
    launch(matmul_arguments(8, 4096, 8))
    launch(matmul_arguments(0, 8, 8))
    assert requests(capfd) == ["launch sparseflow_gpu_matmul_2_4_f32, 8 x 256, on 0x5eed"]
    if vendor == "cuda" and has_binary:
        launchers.launcher("matmul_f16", 2, 4, stream=STREAM)(matmul_arguments(4096, 4096, 4096))
        assert requests(capfd) == ["load", "launch sparseflow_wgmma_1_2_f16, 132 x 384, on 0x5eed"]
    with pytest.raises(GpuError, match="error 2: M, N and K are 1, -1 and 1"):
        launch(matmul_arguments(1, -1, 1))
    with pytest.raises(GpuError, match="error 1: there is no pattern 3:4"):
        launchers.launcher("matmul_f32", 3, 4)(matmul_arguments(1, 1, 1))


@pytest.mark.unsanitized
def test_what_the_launchers_say_of_a_device_that_will_not_do(vendor, monkeypatch):
    monkeypatch.setenv("STAND_IN_MEMORY", "1000")
    image = LIBRARY.with_name("sparseflow." + ("ptx" if vendor == "cuda" else "gfx942.hsaco"))
    launch = Launchers(LIBRARY, vendor == "cuda", image).launcher("matmul_f16", 2, 4)
    with pytest.raises(GpuError, match="error 5: the GPU is out of memory"):
        launch(matmul_arguments(99, 99, 99))
    monkeypatch.setenv("STAND_IN_MACHINE", str(GPUS[vendor][2]))
    with pytest.raises(GpuError, match=r'error 8: .*compiled for .*the device is "Stand-in"'):
        Launchers(LIBRARY, vendor == "cuda")
    monkeypatch.delenv("STAND_IN_MACHINE")
    with pytest.raises(GpuError, match=r"error 7: .*finds no device"):
        Launchers(LIBRARY, vendor == "cuda")


OUTPUT = c_void_p(1 << 44)  # The stand-in never reads it, and no input reaches so far.


def opened_model(vendor, folder, text=LAYERS):
    """A function that runs it at a size, and gives the status; and its library."""
    model = save_model(folder, text)
    fusewright("compile", model, "-o", folder, "--name", "m", "--target", GPUS[vendor][0])
    library, _, context = open_library(folder)

    def call(size, address=256):
        return library.m_run(context, byref(c_int64(size)), c_void_p(address), OUTPUT)

    return call, library


def test_a_call_that_comes_again_is_replayed_as_a_graph_and_never_waits(vendor, tmp_path, capfd):
    call, _ = opened_model(vendor, tmp_path)
    assert requests(capfd) == ["allocate", "upload", "wait"]
    assert call(100) == 0
    launches = [line for line in requests(capfd) if line not in ("allocate", "load", "load PTX")]
    assert len(launches) == 3
    assert all(re.fullmatch(r"launch .*, on 0x5eed", line) for line in launches)
    assert call(100) == 0
    captured = [line.replace("0x5eed", "0xca97") for line in launches]
    assert requests(capfd) == ["begin capture", *captured, "end capture", "replay on 0x5eed"]
    assert call(100) == 0
    assert requests(capfd) == ["replay on 0x5eed"]

    assert call(100, address=1024) == 0
    assert requests(capfd) == launches
    assert call(10_000) == 0
    seen = requests(capfd)
    assert seen.index("destroy a graph") < seen.index("free")


def test_each_token_of_a_decoder_is_one_graph_launch(vendor, tmp_path, capfd):
    text = """(float[1, 2, n, 16] x, float[1, 2, past, 16] old_k, float[1, 2, past, 16] old_v)
        => (float[1, 2, n, 16] y, float[1, 2, ?, 16] new_k, float[1, 2, ?, 16] new_v) {
        y, new_k, new_v = Attention(x, x, x, , old_k, old_v)
    }"""
    flags = ("--name", "m", "--target", GPUS[vendor][0], "--state", "old_*=new_*")
    fusewright("compile", save_model(tmp_path, text, opset=23), "-o", tmp_path, *flags)
    library, _, context = open_library(tmp_path)
    assert library.m_reserve_state(context, c_int64(100)) == 0
    for token in range(20):
        capfd.readouterr()
        assert library.m_run(context, byref(c_int64(1)), c_void_p(256), OUTPUT) == 0
        on_the_stream = [line for line in requests(capfd) if "0x5eed" in line or line == "wait"]
        assert token < 3 or on_the_stream == ["replay on 0x5eed"]


def test_in_a_capture_of_the_callers_a_call_launches_plainly(vendor, tmp_path, capfd, monkeypatch):
    call, library = opened_model(vendor, tmp_path)
    assert call(100) == 0
    capfd.readouterr()
    monkeypatch.setenv("STAND_IN_CAPTURED", str(STREAM))
    for _ in range(2):
        assert call(100) == 0
        assert [line.split()[0] for line in requests(capfd)] == ["launch"] * 3
    assert call(10_000) == 1
    assert b"run it once at these sizes first" in library.m_error()
    # The caller's graph holds the arena, which must stay when a larger one replaces it.
    monkeypatch.delenv("STAND_IN_CAPTURED")
    assert call(10_000) == 0
    assert "free" not in requests(capfd)


def test_all_checks_of_a_call_are_read_with_one_wait(vendor, tmp_path, capfd, monkeypatch):
    call, library = opened_model(vendor, tmp_path, LOOKUPS)
    for _ in range(3):
        capfd.readouterr()
        # Its memory holds zeros, which say that the first id is bad.
        assert call(100) == 3
    assert requests(capfd) == ["replay on 0x5eed", "download", "wait"]
    monkeypatch.setenv("STAND_IN_CAPTURED", str(STREAM))
    assert call(100) == 1
    assert b"--bad-ids zeros" in library.m_error()
    assert requests(capfd) == []


def test_a_scan_that_is_too_large_to_count_is_refused(vendor, tmp_path):
    flags = ("--shape", "f32[m,n]", "--target", GPUS[vendor][0], "-o", tmp_path, "--name", "m")
    fusewright("compile", "op:cumsum", *flags)
    library, _, context = open_library(tmp_path)
    assert library.m_run(context, (c_int64 * 2)(65536, 32768), c_void_p(256), OUTPUT) == 2
    assert b"can have 2147482624 elements" in library.m_error()


def test_what_the_command_says_of_a_device_that_will_not_do(vendor, tmp_path):
    target, _, other = GPUS[vendor]
    command = ("bench", save_model(tmp_path, LAYERS), "--target", target, "--dim", "n=1000")
    for cause, setting in {
        "there is no": {"FUSEWRIGHT_GPU_DRIVER": "/nowhere.so"},
        "finds no device": {"STAND_IN_MACHINE": 0},
        f'compiled for {target}, and the device is "Stand-in"': {"STAND_IN_MACHINE": other},
        "out of memory": {"STAND_IN_MEMORY": 1000},
    }.items():
        assert cause in fusewright(*command, status=1, **setting).stderr


def test_a_missing_compiler_is_named(tmp_path):
    model = save_model(tmp_path, LAYERS)
    nothing = {"PATH": tmp_path, "CUDA_PATH": tmp_path, "ROCM_PATH": tmp_path}
    for target, advice in (("cuda:sm_90", "the CUDA Toolkit"), ("rocm:gfx90a", "ROCm")):
        errors = fusewright("verify", model, "--target", target, status=1, **nothing).stderr
        assert f"install {advice}, or LLVM's clang (apt-get install clang-19" in errors
    fusewright("verify", model, **nothing)
    fusewright("explain", model, "--target", "cuda:sm_90a", "--json", **nothing)
    assert "is no GPU target" in fusewright("verify", model, "--target", "cuda", status=2).stderr


def test_explain_has_the_geometry(tmp_path):
    flags = ("--target", "rocm:gfx942", "--dim", "n=100000", "--json")
    report = json.loads(fusewright("explain", save_model(tmp_path, LAYERS), *flags).stdout)
    figures = [(g["blocks"], g["threads"], g["shared_bytes"]) for g in report["groups"]]
    assert figures[0] == (391, 256, 0)  # a thread for each row
    assert [g["instruction"] for g in report["groups"]] == [None, "v_mfma_f32_16x16x4_f32", None]
    assert [g["flops"] for g in report["groups"]] == [0, 2 * 100_000 * 4 * 2, 0]
    assert report["arena_bytes"] == 100_000 * (4 + 2) * 4
    assert report["weights_bytes"] == 64


def test_a_rebuild_gives_the_same_bytes(tmp_path):
    model = save_model(tmp_path, LAYERS)
    for target in ("cuda:sm_90", "rocm:gfx942"):
        for name in "ab":
            flags = ("-o", tmp_path / name, "--name", "m", "--target", target)
            fusewright("compile", model, *flags, FUSEWRIGHT_CACHE_DIR=tmp_path / f"cache-{name}")
        assert (tmp_path / "a/libm.a").read_bytes() == (tmp_path / "b/libm.a").read_bytes()


def test_a_dlrm_on_the_emulator(dlrm, dlrm_feed):
    for batch in (0, 1, 70):
        check_against_oracle(dlrm, dlrm_feed(batch), "--target", "gpu-emulator")
    feed = dlrm_feed(3000)
    feed["ids"][2, [2500, 2900]] = 10**12
    on_cpu = run(dlrm, feed, status=1)
    assert "position [2, 2500]" in on_cpu
    assert run(dlrm, feed, "--target", "gpu-emulator", status=1) == on_cpu


@pytest.mark.unsanitized
def test_a_replayed_call_reports_its_own_ids_and_takes_misaligned_tensors(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_GPU_DRIVER", str(BUILD / "lib/fusewright/libemulator-driver.so"))
    text = """(int64[4] ids, float[4, 8] x) => (float[4, 8] y) <float[2, 1] t = {10, 20}> {
        rows = Gather(t, ids)
        y = Add(rows, x)
    }"""
    flags = ("-o", tmp_path, "--name", "m", "--target", "gpu-emulator")
    fusewright("compile", save_model(tmp_path, text), *flags)
    device, x = Device(), floats(4, 8)
    library, _, context = open_library(tmp_path)
    buffers = [device.allocate(32), device.upload(x.tobytes(), 4), device.upload(bytes(128), 8)]
    for ids in ([0, 1, 0, 1], [1, 1, 0, 0], [0, 0, 7, 0], [1, 0, 0, 1]):
        device.call("upload", c_void_p(buffers[0]), np.int64(ids).tobytes(), c_int64(32), None)
        if library.m_run(context, *map(c_void_p, buffers)) != 0:
            assert re.search(rb"\b7\b.*position \[2\]", library.m_error())
            continue
        got = np.frombuffer(device.download(buffers[2], 128), np.float32).reshape(4, 8)
        np.testing.assert_array_equal(got, x + np.float32([[10], [20]])[ids])


def test_control_flow_and_sizes_from_data_on_the_emulator(tmp_path):
    model = save_model(
        tmp_path,
        """(float[n] x, int64 trips, bool flag) => (float[n] y, float[t, n] all, int64[1, k] at) {
            last, all = Loop(trips, , x) <body = body (int64 i, bool go, float[n] a)
                                             => (bool more, float[n] b, float[n] seen) {
                more = Identity(go)
                b = Add(a, x)
                seen = Neg(a)
            }>
            y = If(flag) <then_branch = yes () => (float[n] r) { r = Relu(last) },
                          else_branch = no () => (float[n] s) { s = Neg(last) }>
            at = NonZero(y)
        }""",
    )
    for flag in (True, False):
        feed = {"x": floats(300), "trips": np.array(3), "flag": np.array(flag)}
        check_against_oracle(model, feed, "--target", "gpu-emulator")


def test_a_model_is_freed_on_its_own_device_whichever_is_current(vendor, tmp_path, capfd):
    driver = ctypes.CDLL(str(BUILD / f"tests/libstand_in_{vendor}.so"))

    def choose(device):
        if vendor == "hip":
            return driver.hipSetDevice(device)
        context = c_void_p()
        driver.cuDevicePrimaryCtxRetain(byref(context), device)
        return driver.cuCtxSetCurrent(context)

    model = save_model(tmp_path, LAYERS)
    fusewright("compile", model, "-o", tmp_path, "--name", "m", "--target", GPUS[vendor][0])
    choose(1)
    library, opened, context = open_library(tmp_path)
    choose(0)
    assert library.m_run(context, byref(c_int64(3)), c_void_p(256), OUTPUT) == 1
    assert re.search(rb"opened in a context of GPU 1.*; call \w+ first", library.m_error())
    library.m_destroy_context(context)
    library.m_close(opened)
    on_second = ["allocate on the second device", "free on the second device"]
    assert capfd.readouterr().err.splitlines() == on_second
    device = c_int32(-1)
    (driver.hipGetDevice if vendor == "hip" else driver.cuCtxGetDevice)(byref(device))
    assert device.value == 0
