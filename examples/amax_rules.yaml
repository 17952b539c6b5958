# Rules as a person or a language model proposes them. The second is wrong, and some are missing:
#
#     fusewright shard check amax_rules.yaml
operator: torch.amax
kwargs_to_sweep:
  - name: dim
    values: [0, 1, ...]
conditional_rules:
  - placements: {inputs: ["S(d)"], output: "S(d')"}
    condition: d != dim
    justification: Each rank holds whole rows.
  - placements: {inputs: ["P(sum)"], output: "P(sum)"}
    condition: null
    justification: It would hold for a sum.
