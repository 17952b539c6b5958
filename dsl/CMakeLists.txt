fusewright_layer(dsl HALIDE USES runtime SOURCES
  array.cpp attributes.cpp control.cpp dim.cpp graph.cpp lower.cpp math.cpp named_graph.cpp op.cpp
  recognise.cpp recurrence.cpp registry.cpp rewrite.cpp signature.cpp tensor.cpp type.cpp verify.cpp
  analysis/access_map.cpp analysis/analyze.cpp analysis/anchor.cpp analysis/batchwise.cpp analysis/decoding.cpp
  analysis/sparsity.cpp analysis/sweep.cpp analysis/symbolic.cpp analysis/update.cpp
  stages/chunks.cpp stages/laws.cpp stages/pieces.cpp stages/products.cpp stages/split.cpp
  halide/bounds.cpp halide/conditions.cpp
  halide/faults.cpp halide/harden.cpp halide/ir.cpp halide/jit.cpp halide/legalize.cpp halide/trace.cpp
  reference/compiled_reference.cpp reference/reference.cpp)

# The kernel worker has this too, without the rest of us.
fusewright_layer(processor SOURCES processor.cpp)
target_include_directories(fusewright_processor PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})
