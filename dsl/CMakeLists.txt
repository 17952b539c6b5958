fusewright_layer(dsl HALIDE USES runtime SOURCES
  access_map.cpp analyze.cpp anchor.cpp array.cpp attributes.cpp compiled_reference.cpp
  control.cpp dim.cpp faults.cpp footprint.cpp graph.cpp
  halide_ir.cpp jit.cpp lower.cpp math.cpp named_graph.cpp op.cpp recognise.cpp reference.cpp registry.cpp rewrite.cpp seal.cpp
  signature.cpp symbolic.cpp tensor.cpp trace.cpp type.cpp verify.cpp)

# The kernel worker has this too, without the rest of us.
fusewright_layer(gpu_lowering HALIDE SOURCES
  gpu/barriers.cpp gpu/launches.cpp gpu/passes.cpp gpu/phases.cpp gpu/registers.cpp processor.cpp)
target_include_directories(fusewright_gpu_lowering PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})
