fusewright_layer(fusion HALIDE USES schedules SOURCES
  clustering.cpp cost.cpp fold_constants.cpp fused_graph.cpp fusion.cpp group.cpp policy.cpp
  merge.cpp nest.cpp patterns.cpp prepare.cpp schedule.cpp
  report/graphviz.cpp report/ir.cpp report/report.cpp report/trace_gather_concat.cpp
  report/validate.cpp)
