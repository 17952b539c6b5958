"""Sharded models on real MPI processes."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import BUILD, ROOT, floats, fusewright, input_flags, oracle, random, shell
from make_dlrm import MLPERF_ROWS, SMALL_ROWS, make_dlrm

COMMAND = BUILD / "bin/fusewright"
# Open MPI leaks, from plugins that it has unloaded by the time a sanitizer could name them.
MPIRUN = ("env", "LSAN_OPTIONS=detect_leaks=0", "mpirun")
MPIRUN += ("--allow-run-as-root", "--oversubscribe", "--timeout", "900")
TABLES = ("--shard", "table*=S(0)", "--shard", "table1*=S(1)", "--shard", "table2=W(1)")


def mpirun(ranks, *command, **options):
    return shell(*MPIRUN, "-n", ranks, *command, FUSEWRIGHT_NUM_THREADS=1, **options)


def run_command(model, feed, *flags):
    inputs = input_flags(model.parent, feed)
    return [COMMAND, "run", model, *inputs, "--output-dir", model.parent / "out", *flags]


def failure_of(folder, *words):
    """The one message of a job that must fail, and write nothing."""
    errors = shell(*MPIRUN, *words, status=1).stderr
    assert not list(folder.glob("out/*"))
    (message,) = re.findall("^fusewright: .*", errors, re.M)
    return message


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_the_cases_in_cpp(ranks):
    mpirun(ranks, BUILD / "tests/ranks_tests", "-ts=ranks", f"--rand-seed={ranks}")


@pytest.mark.parametrize(("ranks", "batch"), [(2, 7), (4, 3)])
def test_a_dlrm_matches_one_process_and_its_plan(dlrm, dlrm_feed, ranks, batch):
    feed = dlrm_feed(batch)
    flags = (*TABLES, "--shard", "dense=S(0)", "--latency", 0)
    mpirun(ranks, *run_command(dlrm, feed, *flags))
    scores = np.load(dlrm.parent / "out/output_0.npy")
    np.testing.assert_allclose(scores, oracle(dlrm, feed)[0], rtol=1e-4, atol=1e-5)

    flags = (*flags, "--dim", f"batch={batch}", "--json")
    plan = json.loads(fusewright("shard", "plan", dlrm, "--ranks", ranks, *flags).stdout)
    bench = json.loads(mpirun(ranks, COMMAND, "bench", dlrm, "--seconds", 0, *flags).stdout)
    assert bench["sent_bytes"] == [rank["sent_bytes"] for rank in plan["ranks"]]
    assert sum(bench["sent_bytes"]) == sum(each["bytes"] for each in plan["collectives"]) > 0


def test_faults_end_the_job_with_one_message(dlrm, dlrm_feed, tmp_path):
    feed = dlrm_feed(7)
    feed["ids"][2, 6] = 99
    command = run_command(dlrm, feed, *TABLES, "--shard", "dense=S(0)", "--latency", 0)

    def beside(old, new):
        other = [str(word).replace(old, new) for word in command]
        return failure_of(dlrm.parent, "-n", 1, *command, ":", "-n", 1, *other)

    assert re.search(r'id 99 at position \[2, 6\].*"table2".*on rank 1', beside("", ""))
    assert re.search("missing.npy.*on rank 1", beside("in0.npy", "missing.npy"))
    assert "world has 2" in failure_of(dlrm.parent, "-n", 2, *command, "--ranks", 3)

    np.save(dlrm.parent / "other.npy", floats(7, 13))
    assert "different inputs" in beside("in0.npy", "other.npy")
    retrained = onnx.load(dlrm)
    retrained.graph.initializer[1].raw_data = floats(64).tobytes()
    onnx.save(retrained, tmp_path / "retrained.onnx")
    assert "different models" in beside(str(dlrm), str(tmp_path / "retrained.onnx"))


def test_a_launcher_of_another_mpi_is_noticed(dlrm, dlrm_feed):
    command = run_command(dlrm, dlrm_feed(1), "--shard", "auto")
    assert "belongs to another MPI" in shell(*command, status=1, PMI_SIZE=4).stderr
    assert "belongs to another MPI" in shell(*command, status=1, PMIX_RANK=1).stderr


def test_the_ranks_of_a_machine_take_its_gpus_in_turn():
    driver = BUILD / "tests/libstand_in_hip.so"
    if not driver.exists():
        pytest.skip("HIP's headers are not installed")
    words = ("bench", "op:relu", "--shape", 64, "--shard", "input_0=S(0)", "--seconds", 0)
    settings = {"FUSEWRIGHT_GPU_DRIVER": driver, "STAND_IN_MACHINE": 0x4C}
    result = mpirun(2, "--tag-output", COMMAND, *words, "--target", "rocm:gfx942", **settings)
    assert set(re.findall(r"(\d)\]\S*\s*allocate on the second device", result.stderr)) == {"1"}


def test_a_killed_rank_ends_the_job(tmp_path):
    pid_file = tmp_path / "pid"
    bench = [
        COMMAND,
        "bench",
        "op:sum",
        "--shape",
        "64",
        "--shard",
        "input_0=S(0)",
        "--seconds",
        "900",
    ]
    noted = ["sh", "-c", 'echo $$ > "$0.new" && mv "$0.new" "$0" && exec "$@"', pid_file, *bench]
    with subprocess.Popen(
        [*MPIRUN, "-n", "1", *bench, ":", "-n", "1", *noted], stderr=subprocess.PIPE, text=True
    ) as job:
        while (
            not pid_file.exists()
            or "libmpi" not in Path(f"/proc/{int(pid_file.read_text())}/maps").read_text()
        ):
            assert job.poll() is None
            time.sleep(0.1)
        os.kill(int(pid_file.read_text()), signal.SIGKILL)
        assert "rank 1" in job.communicate()[1]
    assert job.returncode == 128 + signal.SIGKILL


def test_a_compiled_library_takes_the_callers_communicator(dlrm, tmp_path):
    gen = tmp_path / "gen"
    fusewright(
        "compile",
        dlrm,
        "-o",
        gen,
        "--name",
        "dlrm",
        "--ranks",
        2,
        *TABLES,
        PATH="/bin",
        MPICC="none",
    )
    program = tmp_path / "score_ranks"
    sources = (ROOT / "examples/score_ranks.c", f"-I{gen}", gen / "libdlrm.a")
    shell(
        "mpicc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Werror",
        *sources,
        "-lpthread",
        "-lm",
        "-o",
        program,
    )

    scores = np.array(mpirun(2, program, gen / "dlrm.weights").stdout.split(), np.float32)
    feed = {"dense": np.ones((5, 13), np.float32), "ids": np.zeros((26, 5), np.int64)}
    np.testing.assert_allclose(scores, oracle(dlrm, feed)[0][:, 0], rtol=1e-4)

    assert (
        "sharded for 2 ranks, but the world has 3"
        in mpirun(3, program, gen / "dlrm.weights", status=1).stderr
    )
    (gen / "dlrm.weights.1").write_bytes((gen / "dlrm.weights.0").read_bytes())
    assert (
        "compile the model again (on rank 1)"
        in mpirun(2, program, gen / "dlrm.weights", status=1).stderr
    )


PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, close_fds=False)
sys.stdout.write(f"{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024}\\n")
"""


@pytest.mark.unsanitized
def test_no_rank_holds_much_more_than_its_share_of_4_gb(tmp_path):
    rows = [count // 12 + 100 for count in MLPERF_ROWS]
    model = tmp_path / "dlrm.onnx"
    onnx.save(make_dlrm(rows, 64, [64], tmp_path / "tables"), model)
    total = (tmp_path / "tables").stat().st_size
    assert total > 4e9
    feed = {"dense": floats(33, 13), "ids": random.integers(-100, 100, (len(SMALL_ROWS), 33))}
    command = run_command(model, feed, "--shard", "auto")
    peaks = mpirun(4, sys.executable, "-c", PEAK_MEMORY, *command).stdout.split()
    assert len(peaks) == 4
    assert max(map(int, peaks)) < 0.35 * total
    scores = np.load(tmp_path / "out/output_0.npy")
    np.testing.assert_allclose(scores, oracle(model, feed)[0], rtol=1e-4, atol=1e-5)
