"""Files that someone else wrote: past the limits, with any names, under any locale."""

import html.parser
import json

import numpy as np
import onnx
import pytest
from onnx import helper

from harness import (
    ROOT,
    check_against_oracle,
    floats,
    fusewright,
    input_flags,
    run,
    save_model,
    shell,
)

NEGATE = "(float[n] x) => (float[n] y) {y = Neg(x)}"
ONES = ", ".join(["1"] * 13)


def doubling(count, step):
    """`v0` to `v<count>`, each made of the one before."""
    return "\n".join(step.format(new=f"v{i + 1}", old=f"v{i}") for i in range(count))


def calls_that_double(count):
    head = '<domain: "example", opset_import: ["": 20, "example": 1]>'
    bodies = [f"t = example.F{i + 1}(p) q = example.F{i + 1}(t)" for i in range(count)]
    return "(float[2] x) => (float[2] y) {y = example.F0(x)}" + "".join(
        f"{head} F{i} (p) => (q) {{{body}}}" for i, body in enumerate([*bodies, "q = Neg(p)"])
    )


PAST_A_LIMIT = {
    "rank 13 but the limit is 12": f"(float[{ONES}] x) => (float[] y) {{y = Neg(x)}}",
    "past the limit of 16 TB": "(float[2000000, 3000000] x) => (float[] y) {y = Neg(x)}",
    "f32[1073741824, 1073741824] is past the limit": """() => (float[] y)
        <int64[2] s = {1073741824, 1073741824}> {y = ConstantOfShape(s)}""",
    "more than 1000000 nodes": calls_that_double(60),
    "or on a large tensor": """(float[2] x) => (float[] y) <int64[1] s = {2000000000}> {
        large = ConstantOfShape<value = int64[1] {0}>(s)
        axes = ReduceSum(large)
        y = Unsqueeze(x, axes)
    }""",
    "has no element 0": """(float[2] x) => (float[] y) <float r = {0}, bool[0] t = {}> {
        y = Dropout(x, r, t)
    }""",
    "floating-point type, not u8": "(uint8[2] x) => (bool[] y) {y = IsInf(x)}",
    "must be positive": f"(float[1, 2, 3] x) => (float[] y) {{y = LRN<size = {-(2**63)}>(x)}}",
}


@pytest.mark.parametrize("cause", PAST_A_LIMIT)
def test_a_model_past_a_limit_is_refused(tmp_path, cause):
    message = fusewright("explain", save_model(tmp_path, PAST_A_LIMIT[cause]), status=1).stderr
    assert "model.onnx" in message
    assert cause in message


def test_a_million_nodes_are_refused_as_they_are_read(tmp_path):
    model = save_model(tmp_path, NEGATE)
    many = onnx.ModelProto(graph=onnx.GraphProto(node=[onnx.NodeProto()] * 1000))
    model.write_bytes(model.read_bytes() + many.SerializeToString() * 1000)
    assert "more than 1000000 nodes" in fusewright("explain", model, status=1).stderr


@pytest.mark.parametrize(
    "step",
    [
        "{new} = Mul({old}, {old})",
        "t{new} = Div({old}, two) {new} = Max(t{new}, {old})",
        "t{new} = Mul({old}, v0) {new} = Min(t{new}, two)",
    ],
)
def test_arithmetic_on_shapes_that_would_fill_the_memory_is_left_to_kernels(tmp_path, step):
    model = save_model(
        tmp_path,
        f"""(float[a, b] x) => (int64[1] v24) <int64[1] two = {{2}}> {{
            shape = Shape(x)
            v0 = ReduceSum(shape)
            {doubling(24, step)}
        }}""",
    )
    check_against_oracle(model, {"x": floats(1, 0)})


def test_a_model_cut_off_after_its_graph(tmp_path):
    model = onnx.load(path := save_model(tmp_path, NEGATE))
    model.ClearField("opset_import")
    onnx.save(model, path)
    assert "may be truncated" in fusewright("explain", path, status=1).stderr


@pytest.mark.parametrize(
    ("descr", "shape", "cause"),
    [
        ("<f4", "(99999999999, 99999999)", "past the limit of 16 TB"),
        ("<f4", "(0, 99999999999, 99999999)", "past the limit of 16 TB"),
        ("<f4", "(4000000000,)", "takes 16000000000 bytes but there are 8"),
        ("<f4", f"({ONES})", "rank 13"),
        ("<f4", "(1 2)", "no plain shape"),
        ("?f4", "(2,)", "element type"),
        ("|O", "(2,)", "element type"),
    ],
)
def test_what_a_header_claims_is_not_believed(tmp_path, descr, shape, cause):
    header = f"{{'descr': '{descr}', 'fortran_order': True, 'shape': {shape}}}\n".encode()
    path = tmp_path / "x.npy"
    path.write_bytes(b"\x93NUMPY\2\0" + len(header).to_bytes(4, "little") + header + bytes(8))
    words = ("run", save_model(tmp_path, NEGATE), f"--input=x={path}", "--output-dir", tmp_path)
    message = fusewright(*words, status=1).stderr
    assert "x.npy" in message
    assert cause in message


def test_any_byte_but_0_is_true(tmp_path):
    model = save_model(tmp_path, "(bool[n] x) => (float[n] y) {y = Cast<to = 1>(x)}")
    np.testing.assert_array_equal(run(model, {"x": np.uint8([0, 2, 255]).view(bool)}), [[0, 1, 1]])


def test_records_that_never_end_are_refused():
    words = ("explain", "op:relu", "--shape", 4, "--records", "/dev/zero")
    assert "no file of tuning records" in fusewright(*words, status=1).stderr


NAMES = ['"); #error */ <script>&', "../a b/é\\", "int", "a.b", "a/b", "-o $(x) `y` %s {}\n"]


@pytest.fixture
def named(tmp_path):
    """Each of NAMES is an input and a node. Each dim has its own size, so none can be mistaken."""
    dims = [*NAMES[:5], "size#0"]
    inputs = [
        helper.make_tensor_value_info(name, 1, [dim, 2])
        for name, dim in zip(NAMES, dims, strict=True)
    ]
    nodes = [helper.make_node("Softmax", [name], [name + "'"], name) for name in NAMES]
    nodes.append(helper.make_node("Concat", [name + "'" for name in NAMES], ["all"], axis=0))
    nodes.append(helper.make_node("NonZero", ["all"], ["../y"]))
    outputs = [helper.make_tensor_value_info(n, t, None) for n, t in (("all", 1), ("../y", 7))]
    graph = helper.make_graph(nodes, "g", inputs, outputs)
    path = tmp_path / "it's a folder" / "a $model.onnx"
    path.parent.mkdir()
    onnx.save(
        helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]), path
    )
    return path


@pytest.mark.parametrize("target", ["host", "gpu-emulator"])
def test_names_change_no_answer_and_no_path(named, target):
    feed = {name: floats(rows + 1, 2) for rows, name in enumerate(NAMES)}
    check_against_oracle(named, feed, "--target", target)
    gen = named.parent / "gen"
    fusewright("compile", named, "-o", gen, "--name", "m", "--target", target)
    shell("cc", "-std=c99", "-Wall", "-Werror", "-pedantic", "-fsyntax-only", gen / "m.h")
    assert [path.name for path in named.parent.parent.iterdir()] == [named.parent.name]


def test_names_stay_text_in_reports(named):
    report = json.loads(fusewright("explain", named, "--json").stdout)
    assert set(NAMES) <= {node for group in report["groups"] for node in group["nodes"]}
    plan = fusewright("shard", "plan", named, "--ranks", 2, "--json").stdout
    assert all(json.dumps(name) in json.dumps(json.loads(plan)) for name in NAMES)

    page, records = named.parent / "page.html", named.parent / "records.jsonl"
    inputs = input_flags(named.parent, {name: floats(3, 2) for name in NAMES})
    fusewright("tune", named, *inputs, "--budget", 0, "--records", records, "--html", page)
    tags = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(page.read_text())
    assert "h2" in tags
    assert "script" not in tags


def test_a_depfile_takes_no_rule_from_a_model(tmp_path):
    model = onnx.load(save_model(tmp_path, "() => (float[1] y) <float[1] w = {1}> {y = Neg(w)}"))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(floats(1), "w"))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w; echo", size_threshold=0)
    words = ("compile", path, "-o", tmp_path, "--name", "m", "--depfile", tmp_path / "m.d")
    assert "a depfile cannot name" in fusewright(*words, status=1).stderr


def test_a_host_program_with_a_decimal_comma(tmp_path):
    """The plug-in stands for a service or a Python that has adopted its user's locale."""
    shell("localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de")
    (tmp_path / "host.cpp").write_text(
        '#include <locale>\nconst std::locale before = std::locale::global(std::locale("de"));'
    )
    shell("c++", "-shared", "-fPIC", tmp_path / "host.cpp", "-o", tmp_path / "host.so")
    model = save_model(
        tmp_path,
        """(float[n, 1500] x) => (float[n, 1500] y) <float[1] k = {1234.5}> {
            leaky = LeakyRelu<alpha = 0.25>(x)
            scaled = Mul(leaky, k)
            y = LogSoftmax(scaled)
        }""",
    )
    (tmp_path / "rules.yaml").write_text(
        "operator: op:leaky_relu\nkwargs_to_sweep: {alpha: [0.5, 1.0]}\n"
        "conditional_rules: ['P(max) -> P(max) WHEN alpha > 0.75']\n"
    )
    records = ROOT / "tests/formats/version-1.jsonl"
    (tmp_path / "leaks").write_text("leak:argz_add_sep\n")  # newlocale leaks its copy of LOCPATH

    def outcome(*host):
        gen = tmp_path / f"gen{len(host)}"
        commands = [
            ("compile", model, "-o", gen, "--name", "m"),
            ("verify", model),
            ("explain", model, "--json"),
            ("explain", "op:softmax", "--shape", "128,100", "--kernel", 1, "--records", records),
            ("shard", "check", tmp_path / "rules.yaml"),
        ]
        settings = {"LOCPATH": tmp_path, "FUSEWRIGHT_MAX_ISA": "baseline"}
        settings["LSAN_OPTIONS"] = f"suppressions={tmp_path / 'leaks'}"
        said = [fusewright(*words, *host, **settings).stdout for words in commands]
        return said[1:], (gen / "m.h").read_text(), (gen / "m.weights").read_bytes()

    assert outcome("--plugin", tmp_path / "host.so") == outcome()
