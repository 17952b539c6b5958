import json
import subprocess
import sys
import time

import pytest

from harness import BUILD, check_against_oracle, floats, fusewright, save_model, shell

SOFTMAX = "(float[n, 300] x) => (float[n, 300] y) { y = Softmax(x) }"


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def make_a_winner(path):
    """Whether anything really wins depends on the clock."""
    records = lines_of(path)
    with path.open("a") as file:
        print(json.dumps(records[1] | {"result": "confirmed", "relative": 0.01}), file=file)
    return records[1]["knobs"]


def test_tune_then_build_with_the_records(tmp_path):
    model, records, page = save_model(tmp_path, SOFTMAX), tmp_path / "r.jsonl", tmp_path / "p.html"
    flags = ("--records", records, "--no-autoschedulers", "--budget", 600)
    result = fusewright("tune", model, "--dim", "n=2,128", *flags, "--html", page)
    assert " s left; trial 1, best none; softmax of f32[" in result.stderr
    assert result.stdout.count("softmax of f32[") == 2
    trials = [r for r in lines_of(records) if r["result"] != "withdrawn"]
    assert sorted(r["shapes"][0][0] for r in trials) == [2, 2, 2, 128, 128, 128]
    assert page.read_text().count("<svg") == page.read_text().count("produce result") == 2
    assert "http" not in page.read_text()

    records.write_text("".join(json.dumps(r) + "\n" for r in trials if r["shapes"][0][0] == 128))
    knobs = make_a_winner(records)
    before = records.read_bytes()
    shown = fusewright("explain", model, "--kernel", 1, "--records", records).stdout
    assert f"vectors = {knobs['vectors']} of" in shown
    for n in (1, 128):
        check_against_oracle(model, {"x": floats(n, 300)}, "--records", records)
    for name, more in (("a", ["--records", records]), ("b", ["--records", records]), ("c", [])):
        fusewright("compile", model, "-o", tmp_path / name, "--name", "m", *more)
    a, b, c = ((tmp_path / name / "libm.a").read_bytes() for name in "abc")
    assert a == b != c
    assert records.read_bytes() == before


def test_another_kind_of_file_is_not_appended_to(tmp_path):
    model = save_model(tmp_path, SOFTMAX)
    (tmp_path / "notes").write_text("one line\nand another\n")
    for wrong in (model, tmp_path / "notes"):
        before = wrong.read_bytes()
        message = fusewright("tune", model, "--dim", "n=2", "--records", wrong, status=1).stderr
        assert f'"{wrong}": it is no file of tuning records' in message
        assert wrong.read_bytes() == before


def test_runs_share_a_file_and_survive_being_killed(tmp_path):
    records = tmp_path / "r.jsonl"
    command = ["tune", "op:matmul", "--shape", "8,8", "--shape", "8,16", "--records", records]
    records.touch()
    runs = [subprocess.Popen([BUILD / "bin/fusewright", *command]) for _ in range(2)]
    while records.read_text().count("\n") < 4 and all(run.poll() is None for run in runs):
        time.sleep(0.05)
    for run in runs:
        run.kill()
        run.wait()
    kept = lines_of(records)
    assert len(kept) >= 4
    fusewright(*command, "--trials", len(kept) + 1, "--no-autoschedulers", "--budget", 1e6)
    after = [r for r in lines_of(records) if r["result"] != "withdrawn"]
    assert after[:-1] == kept
    assert after[-1]["knobs"] not in [r["knobs"] for r in kept]


def test_misuse(tmp_path):
    model, records = save_model(tmp_path, SOFTMAX), tmp_path / "r.jsonl"
    assert "needs --records" in fusewright("tune", model, status=2).stderr
    assert "--dim n=1,128" in fusewright("tune", model, "--records", records, status=1).stderr
    assert "only `tune` takes" in fusewright("bench", model, "--dim", "n=1,2", status=2).stderr
    assert "cannot read" in fusewright("bench", model, "--records", records, status=1).stderr
    nowhere = ("--records", tmp_path / "no/r.jsonl", "--dim", "n=1")
    assert "cannot write" in fusewright("tune", model, *nowhere, status=1).stderr


def test_a_default_that_failed_once_is_tried_again(tmp_path):
    model, records = save_model(tmp_path, SOFTMAX), tmp_path / "r.jsonl"
    flags = ("--dim", "n=4", "--records", records, "--trials", 1, "--budget", 1e6)
    errors = fusewright(
        "tune",
        model,
        *flags,
        "--target",
        "cuda:sm_90",
        status=1,
        FUSEWRIGHT_GPU_DRIVER="/nowhere.so",
    ).stderr
    assert "does not run: there is no CUDA driver" in errors
    records.write_text(records.read_text().replace("cuda:sm_90", "gpu-emulator:sm_90"))
    fusewright("tune", model, *flags, "--target", "gpu-emulator")
    assert [r["result"] for r in lines_of(records)] == ["refused", "timed"]


@pytest.mark.unsanitized
def test_gpu_candidates_are_timed_in_place_or_elsewhere(tmp_path):
    model = save_model(tmp_path, SOFTMAX)
    flags = ("--target", "gpu-emulator", "--dim", "n=4", "--trials", 2, "--budget", 1e6)
    fusewright("tune", model, *flags, "--records", tmp_path / "here.jsonl")
    script = fusewright("tune", model, *flags, "--pack", tmp_path / "pack").stdout.strip()
    records = tmp_path / "there.jsonl"
    driver = BUILD / "lib/fusewright/libemulator-driver.so"
    for _ in range(2):
        shell(sys.executable, "-S", script, "--records", records, FUSEWRIGHT_GPU_DRIVER=driver)
    here, there = lines_of(tmp_path / "here.jsonl"), lines_of(records)
    assert [r["result"] in ("timed", "confirmed") for r in here[:2] + there] == [True] * 4
    assert there[0]["kernel"] == here[0]["kernel"]
    make_a_winner(records)
    check_against_oracle(model, {"x": floats(4, 300)}, *flags[:2], "--records", records)


def test_the_sparseflow_library_is_built_with_its_records(tmp_path):
    records = tmp_path / "r.jsonl"
    sizes = [word for dim in ("M=8", "K=8", "N=8", "rows=9", "batch=4") for word in ("--dim", dim)]
    flags = ("--records", records, "--trials", 1, "--budget", 1e6)
    table = fusewright("tune", "sparseflow", *sizes, *flags, FUSEWRIGHT_MAX_ISA="baseline").stdout
    assert table.count("masked_matmul of") == 3
    record = next(r for r in lines_of(records) if r["about"].startswith("gather of u32"))
    winner = record | {"knobs": record["knobs"] | {"vectors": 2}, "result": "confirmed"}
    records.write_text(json.dumps(winner | {"relative": 0.5}))

    def generate(*more):
        generators = BUILD / "generators/sparseflow/sparseflow_generators"
        target = "target=x86-64-linux-no_runtime-no_asserts-no_bounds_query-large_buffers"
        shell(
            generators,
            "-g",
            "gather_rows",
            "-e",
            "object",
            "-o",
            tmp_path,
            target,
            "dtype=u32",
            *more,
        )
        return (tmp_path / "gather_rows.o").read_bytes()

    assert generate() == generate() != generate(f"records={records}")


def test_the_layout_of_a_whole_graph_is_tuned_and_recorded(tmp_path):
    model = save_model(
        tmp_path,
        """(float[1, 2, 8, 8] x) => (float[] y) <float[2, 2, 1, 1] w = {1, 2, 3, 4}>
        {a = Conv(x, w) b = Relu(a) y = Conv(b, w)}""",
    )
    records = tmp_path / "records.jsonl"
    fusewright("tune", model, "--records", records, "--trials", 1, "--no-autoschedulers")
    trial = json.loads(records.read_text().splitlines()[0])
    assert trial["knobs"]["channels_last"] == 0
    assert trial["us"] > 0
    records.write_text(json.dumps(trial | {"result": "confirmed", "relative": 0.5}))
    assert "channels_last_conv" in fusewright("explain", model, "--dump").stdout
    tuned = fusewright("explain", model, "--dump", "--records", records).stdout
    assert "channels_last_conv" not in tuned
    fusewright("verify", model, "--records", records)
