fusewright_layer(schedules HALIDE USES dsl SOURCES
  access_analysis.cpp kernel.cpp loops.cpp search.cpp unscheduled.cpp
  cpu/attention.cpp cpu/contraction.cpp cpu/elementwise.cpp cpu/families.cpp cpu/join.cpp
  cpu/reduction.cpp cpu/register_tile.cpp cpu/staging.cpp cpu/traffic.cpp cpu/winograd.cpp
  gpu/attention.cpp gpu/checks.cpp gpu/contraction.cpp gpu/elementwise.cpp gpu/families.cpp
  gpu/grid.cpp gpu/reduction.cpp gpu/tile.cpp
  lowering/footprint.cpp)

# The kernel worker has this too, without the rest of us.
fusewright_layer(gpu_lowering HALIDE SOURCES
  lowering/barriers.cpp lowering/launches.cpp lowering/passes.cpp lowering/phases.cpp
  lowering/registers.cpp)
target_include_directories(fusewright_gpu_lowering PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})
