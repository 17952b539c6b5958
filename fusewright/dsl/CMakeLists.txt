fusewright_layer(dsl HALIDE USES runtime SOURCES
  access_map.cpp analyze.cpp anchor.cpp array.cpp attributes.cpp control.cpp dim.cpp faults.cpp footprint.cpp graph.cpp
  halide_ir.cpp lower.cpp math.cpp op.cpp recognise.cpp reference.cpp registry.cpp rewrite.cpp seal.cpp
  signature.cpp symbolic.cpp tensor.cpp trace.cpp type.cpp verify.cpp)
