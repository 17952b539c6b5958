fusewright_layer(fusion HALIDE USES schedules SOURCES
  cost.cpp fold_constants.cpp fused_graph.cpp fusion.cpp graphviz.cpp group.cpp ir.cpp judge.cpp
  merge.cpp nest.cpp partition.cpp patterns.cpp prepare.cpp report.cpp trace_lookups.cpp
  validate.cpp)
