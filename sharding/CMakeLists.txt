set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS planner/builtin_rules.yaml)
file(READ planner/builtin_rules.yaml rules)
file(CONFIGURE OUTPUT builtin_rules.inc CONTENT "R\"yaml(@rules@)yaml\"\n" @ONLY)

# These rules are read off an algorithm, so only they need Halide.h.
fusewright_layer(derived_rules HALIDE USES ops SOURCES
  derived/footprint.cpp derived/halo.cpp derived/segments.cpp)

fusewright_layer(sharding USES ops LIBRARIES fusewright_json yaml-cpp::yaml-cpp SOURCES
  check.cpp discover.cpp plan.cpp synthesize.cpp
  planner/builtin_rules.cpp planner/choices.cpp planner/cost.cpp planner/elimination.cpp
  planner/local.cpp planner/partition.cpp planner/print_plan.cpp planner/propagate.cpp
  planner/sharded_method.cpp planner/usage.cpp
  rules/cases.cpp rules/justify.cpp rules/operator.cpp rules/parse.cpp rules/placement.cpp
  rules/print.cpp rules/proposal.cpp rules/rule.cpp rules/simulation.cpp rules/variants.cpp
  rules/vocabulary.cpp
  synthesis/learn.cpp synthesis/proposer.cpp)
set_source_files_properties(planner/elimination.cpp synthesis/learn.cpp rules/simulation.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
target_include_directories(fusewright_sharding PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_precompile_headers(fusewright_sharding PRIVATE <fmt/format.h> <fmt/ranges.h> <algorithm>
  <deque> <functional> <map> <memory> <optional> <random> <set> <span> <variant>)
