fusewright_layer(fusion HALIDE USES schedules SOURCES
  cost.cpp fold_constants.cpp fused_graph.cpp fusion.cpp graphviz.cpp group.cpp ir.cpp judge.cpp
  merge.cpp nest.cpp clustering.cpp patterns.cpp prepare.cpp report.cpp schedule.cpp trace_gather_concat.cpp
  validate.cpp)
