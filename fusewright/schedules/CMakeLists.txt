fusewright_layer(schedules HALIDE USES dsl SOURCES
  attention.cpp contraction.cpp elementwise.cpp families.cpp join.cpp kernel.cpp loops.cpp reduction.cpp
  staging.cpp)
