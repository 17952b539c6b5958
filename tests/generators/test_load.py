"""Many calls, large tables, and a cache under pressure."""

import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from harness import BUILD, ROOT, fusewright, save_model, shell


@pytest.mark.parametrize("sanitized", [False, True])
def test_eight_threads_make_a_million_calls(tmp_path, sanitized):
    """ThreadSanitizer sees the runtime and the caller. Kernels are not instrumented."""
    path = save_model(
        tmp_path,
        """(int64[n] ids) => (float[n, 16] y) {
            rows = Gather(table, ids)
            hidden = MatMul(rows, ones)
            y = MatMul(hidden, ones)
        }""",
    )
    model = onnx.load(path)
    table = np.arange(100, dtype=np.float32).repeat(16).reshape(100, 16)
    for name, array in {"table": table, "ones": np.ones((16, 16), np.float32)}.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    fusewright("compile", path, "-o", tmp_path, "--name", "m")

    runtime = ["-Wl,--whole-archive", BUILD / "tests/libruntime_tsan.a", "-Wl,--no-whole-archive"]
    flags = ["-fsanitize=thread", *runtime] if sanitized else []
    sources = (ROOT / "tests/generators/load.c", f"-I{tmp_path}", *flags, tmp_path / "libm.a")
    shell(os.environ.get("CC", "cc"), "-O1", *sources, "-lpthread", "-lm", "-o", tmp_path / "load")
    result = shell(tmp_path / "load", tmp_path / "m.weights", FUSEWRIGHT_NUM_THREADS=3)
    wrong, grown_kb = map(int, result.stdout.split())
    assert (wrong, result.stderr) == (0, "")
    assert sanitized or grown_kb < 1024


@pytest.mark.parametrize("joined", [False, True])
def test_a_lookup_reaches_the_last_row_of_a_table_of_more_than_2_to_the_31(tmp_path, joined):
    rows = 2**25 + 3
    table = np.lib.format.open_memmap(tmp_path / "table.npy", "w+", np.int8, (rows, 64))
    table[-1], table[2] = np.arange(64), -1
    table.flush()
    np.save(tmp_path / "ids.npy", np.array([rows - 1, -1, 2]))
    last = "Concat<axis = 1>(rows, rows)" if joined else "Identity(rows)"
    model = save_model(
        tmp_path,
        f"(int8[r, 64] table, int64[n] ids) => (int8[] y) {{rows = Gather(table, ids) y = {last}}}",
    )
    inputs = [f"--input={name}={tmp_path}/{name}.npy" for name in ("table", "ids")]
    fusewright("run", model, *inputs, "--output-dir", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy")[:, -64:], table[[-1, -1, 2]])


def build(folder, cache, **options):
    words = ("compile", "op:softmax", "--shape", "m,99", "-o", folder, "--name", "m")
    fusewright(*words, FUSEWRIGHT_CACHE_DIR=cache, **options)
    return (folder / "libm.a").read_bytes()


def test_builds_at_one_time_share_a_cache(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        built = set(pool.map(lambda name: build(tmp_path / name, tmp_path / "cache"), "abcd"))
    assert built == {build(tmp_path / "again", tmp_path / "cache")}
    assert len(list((tmp_path / "cache").iterdir())) == 1


def test_the_cache_drops_its_oldest_entries_and_nothing_else(tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    names = ["notes.txt", "fusewright_kernel_old", "fusewright_kernel_newer"]
    for age, name in enumerate(names):
        (cache / name).write_bytes(bytes(600_000))
        shell("touch", "-d", f"@{age + 1}", cache / name)
    build(tmp_path / "out", cache, FUSEWRIGHT_CACHE_MB=1)
    assert [(cache / name).exists() for name in names] == [True, False, True]
    assert len(list(cache.iterdir())) == 3


def test_a_full_disk_leaves_the_earlier_library(dlrm, tmp_path):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    words = ["compile", dlrm, "-o", tmp_path / "gen", "--name", "m"]
    fusewright(*words)
    before = {path: path.read_bytes() for path in (tmp_path / "gen").iterdir()}
    command = [BUILD / "bin/fusewright", *words]
    result = subprocess.run(command, preexec_fn=small_disk, capture_output=True, check=False)
    assert result.returncode == 1
    assert b"cannot write" in result.stderr
    assert {path: path.read_bytes() for path in (tmp_path / "gen").iterdir()} == before
