fusewright_layer(schedules HALIDE USES dsl LIBRARIES fusewright_json SOURCES
  attention.cpp contraction.cpp elementwise.cpp families.cpp join.cpp kernel.cpp loops.cpp reduction.cpp
  records.cpp register_tile.cpp search.cpp staging.cpp survey.cpp traffic.cpp unscheduled.cpp winograd.cpp
  gpu/attention.cpp gpu/checks.cpp gpu/contraction.cpp gpu/elementwise.cpp gpu/families.cpp
  gpu/grid.cpp gpu/reduction.cpp gpu/tile.cpp)
