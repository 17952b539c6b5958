"""A seeded sample of what `make conformance` runs."""

import conformance
from harness import BUILD, ROOT, fusewright


def test_a_sample_of_the_onnx_node_cases():
    listing = fusewright("ops").stdout.split("## ")[1]
    importable = set(listing.replace(",", " ").replace(".", " ").split())
    cases = conformance.sample(conformance.cases_in_scope(), 200)
    verdicts = list(conformance.run_cases(BUILD / "bin/fusewright", cases))
    for case, verdict in zip(cases, verdicts, strict=True):
        due = "refused" if case.name in conformance.REFUSED else "passed"
        assert verdict.kind == due, (case.name, verdict.detail)
        missing = {node.op_type for node in conformance.all_nodes(case.model)} - importable
        if verdict.kind == "refused":
            assert "supported" in verdict.detail, (case.name, verdict.detail)
            assert all(f"{op} is not supported" in verdict.detail for op in missing)


def test_the_table_of_ops_is_current():
    table = (ROOT / "docs/op-table.md").read_text()
    assert fusewright("ops").stdout == table, "run: fusewright ops > docs/op-table.md"
