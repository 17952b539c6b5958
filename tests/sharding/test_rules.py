"""`fusewright shard` on one op at a time."""

import json
import sys

import pytest

from harness import BUILD, ROOT, fusewright


def rules_of(op, *flags):
    found = json.loads(fusewright("shard", "rules", op, "--json", *flags).stdout)
    texts = {
        f"{', '.join(rule['inputs'])} -> {rule['output']}": rule
        for rule in found["conditional_rules"]
    }
    return found, texts


def test_sweep_answers_each_line(tmp_path):
    lines = [
        {"op": "torch.amax", "kwargs": {"dim": -1}, "shapes": [[4, 6]], "note": "ignored"},
        {"op": "no_such_op", "kwargs": {}, "shapes": [[2]]},
        {"op": "reshape", "kwargs": {"shape": [4, 2, 3]}, "shapes": [[4, 6]]},
    ]
    (tmp_path / "cases.jsonl").write_text("\r\n".join(map(json.dumps, lines)) + "\n\n")
    output = fusewright("shard", "sweep", tmp_path / "cases.jsonl").stdout
    amax, unknown, reshape = map(json.loads, output.splitlines())
    assert set(amax["valid"]) == {"R->R", "S(0)->S(0)", "S(1)->P(max)", "P(max)->P(max)"}
    assert "no_such_op" in unknown["error"]
    assert reshape["even_only"] == {"S(1)->S(1)": [2]}


def test_rules_that_json_dumps_wrote_may_hold_an_emoji(tmp_path):
    rule = {"inputs": ["S(d)"], "output": "S(d)", "justification": "pointwise \N{ROCKET}"}
    rules = {"operator": "torch.relu", "conditional_rules": [rule]}
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    assert "holds" in fusewright("shard", "check", tmp_path / "rules.json").stdout


def test_the_rules_of_sum():
    found, rules = rules_of("sum")
    assert (found["operator"], found["category"]) == ("torch.sum", "reduction")
    assert rules["S(d) -> S(d')"]["condition"] == "d != dim"
    assert rules["S(dim) -> P(sum)"]["condition"] is None
    assert rules["P(sum) -> P(sum)"]["condition"] is None
    assert len(rules) == 4
    assert all(rule["observed_from"] and rule["justification"] for rule in rules.values())


def test_the_rules_of_cross():
    found, rules = rules_of("torch.cross")
    assert found["category"] == "cross-dim"
    assert "d != dim" in rules["S(d), S(d) -> S(d)"]["condition"]
    assert {"P(sum), R -> P(sum)", "R, P(sum) -> P(sum)", "S(dim), S(dim) -> INVALID"} <= set(rules)


def test_synthesized_rules_pass_their_own_check(tmp_path):
    (tmp_path / "gather.yaml").write_text(fusewright("shard", "rules", "gather", "--yaml").stdout)
    report = fusewright("shard", "check", tmp_path / "gather.yaml").stdout
    assert "R, S(dim) -> S(dim)\nholds on" in report
    assert "missed" not in report


def test_an_op_of_the_users():
    found, rules = rules_of("l2_normalize", "--plugin", BUILD / "examples/libown_op.so")
    assert found["category"] == "normalization"
    assert list(rules) == ["S(d) -> S(d)"]
    assert rules["S(d) -> S(d)"]["condition"] in ("d < input.ndim - 1", "d != input.ndim - 1")


def test_check_gives_verdicts_and_what_is_missed():
    report = fusewright("shard", "check", ROOT / "examples/amax_rules.yaml", status=1).stdout
    holds, fails = report.split("\n\n")[:2]
    assert "holds on" in holds
    for part in ("P(sum) -> P(sum) is wrong on 2 ranks", "shapes and kwargs: [2]", "expected"):
        assert part in fails
    assert "Valid, but missed by the file:\n  S(dim) -> P(max)" in report


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Sorry, I cannot help.", "no list under"),
        ("operator: nope\nconditional_rules: [R -> R]", '"nope"'),
        ("operator: relu\nconditional_rules: [", "line 2"),
    ],
)
def test_check_names_what_is_wrong_with_a_file(tmp_path, text, message):
    (tmp_path / "rules.yaml").write_text(text)
    error = fusewright("shard", "check", tmp_path / "rules.yaml", status=1).stderr
    assert message in error
    assert "rules.yaml" in error


def test_the_prompt():
    prompt = fusewright("shard", "prompt", "cross").stdout
    for part in (
        "torch.cross(input, other, dim=",
        "Input ndims",
        "`P(sum), R -> P(sum)`",
        "Grammar",
    ):
        assert part in prompt


PROPOSER = """
import sys
prompt = sys.stdin.read()
if "Sweep results" not in prompt:
    print("kwargs_to_sweep:\\n  - {name: dim, values: [0, 1]}")
elif "is wrong on 2 ranks" not in prompt:
    print("conditional_rules:\\n  - S(d) -> S(d)")
else:
    print("conditional_rules:\\n  - S(d) -> S(d) WHEN d != dim")
"""


def test_a_proposer_is_corrected_by_counterexamples(tmp_path):
    (tmp_path / "proposer.py").write_text(PROPOSER)
    _, rules = rules_of("softmax", "--proposer", f"{sys.executable} {tmp_path}/proposer.py")
    assert {text: rule["condition"] for text, rule in rules.items()} == {"S(d) -> S(d)": "d != dim"}


@pytest.mark.parametrize(
    ("proposer", "message"),
    [
        ("echo hello", "cannot be used"),
        ("exit 3", "status 3"),
        ("sleep 600", "timed out"),
        ("yes", "bytes"),
        ("printf 'conditional_rules:\\n  - P(sum) -> P(sum)'", "is wrong"),
    ],
)
def test_nothing_unchecked_is_accepted(proposer, message):
    flags = ("--proposer", proposer, "--rounds", 2, "--timeout", 2)
    result = fusewright("shard", "rules", "relu", *flags, status=1)
    assert message in result.stderr
    assert not result.stdout


def test_the_page_of_rules_is_current():
    page = (ROOT / "docs/sharding-rules.md").read_text()
    assert fusewright("shard", "table").stdout == page, "run `make rules`"
