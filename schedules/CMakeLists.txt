fusewright_layer(schedules HALIDE USES dsl SOURCES
  access_analysis.cpp carried.cpp kernel.cpp long_sums.cpp loops.cpp overwrite.cpp packed_operand.cpp
  recurrence.cpp score.cpp search.cpp softmax_attention.cpp unscheduled.cpp
  cpu/attention.cpp cpu/coalesce.cpp cpu/column_reduction.cpp
  cpu/decode_attention.cpp cpu/depthwise.cpp cpu/long_depthwise.cpp
  cpu/elementwise.cpp cpu/families.cpp cpu/flash_attention.cpp cpu/join.cpp cpu/query_blocks.cpp
  cpu/narrow_contraction.cpp cpu/reduction.cpp cpu/register_tile.cpp cpu/ring_buffer.cpp cpu/scan.cpp cpu/staging.cpp
  cpu/streamed_contraction.cpp cpu/tile_model.cpp cpu/traffic.cpp cpu/transpose.cpp
  cpu/gemm/dispatch.cpp cpu/gemm/dot_products.cpp cpu/gemm/main_loop.cpp cpu/gemm/operands.cpp cpu/gemm/tiling.cpp
  cpu/gemm/zero_skipping.cpp
  cpu/winograd/axis.cpp cpu/winograd/choice.cpp cpu/winograd/filters.cpp cpu/winograd/loops.cpp
  cpu/winograd/problem.cpp cpu/winograd/repair.cpp cpu/winograd/transforms.cpp
  gpu/checks.cpp gpu/elementwise.cpp gpu/families.cpp gpu/grid.cpp gpu/matrix_view.cpp
  gpu/reduction.cpp gpu/simt/attention.cpp gpu/simt/gemm.cpp gpu/simt/tile.cpp
  gpu/templates/flash.cpp gpu/templates/folds.cpp gpu/templates/gemm.cpp
  gpu/templates/gemm_config.cpp gpu/templates/long_rows.cpp gpu/templates/operand.cpp
  gpu/templates/problem.cpp
  lowering/affine.cpp lowering/footprint.cpp lowering/functors.cpp)

# It numbers its loops with an enum whose names other files use too.
set_source_files_properties(cpu/narrow_contraction.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The kernel worker has this too, without the rest of us.
fusewright_layer(gpu_lowering HALIDE SOURCES
  lowering/barriers.cpp lowering/launches.cpp lowering/passes.cpp lowering/phases.cpp
  lowering/registers.cpp)
target_include_directories(fusewright_gpu_lowering PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})
