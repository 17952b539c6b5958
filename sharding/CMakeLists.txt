set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS builtin_rules.yaml)
file(READ builtin_rules.yaml rules)
file(CONFIGURE OUTPUT builtin_rules.inc CONTENT "R\"yaml(@rules@)yaml\"\n" @ONLY)

fusewright_layer(sharding USES ops LIBRARIES fusewright_json yaml-cpp SOURCES
  builtin_rules.cpp cases.cpp check.cpp discover.cpp justify.cpp learn.cpp operator.cpp parse.cpp
  placement.cpp print.cpp proposal.cpp proposer.cpp rule.cpp simulation.cpp synthesize.cpp
  choices.cpp cost.cpp elimination.cpp local.cpp partition.cpp plan.cpp print_plan.cpp propagate.cpp
  sharded_method.cpp usage.cpp variants.cpp vocabulary.cpp)
set_source_files_properties(elimination.cpp learn.cpp simulation.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
target_include_directories(fusewright_sharding PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_precompile_headers(fusewright_sharding PRIVATE <fmt/format.h> <fmt/ranges.h> <algorithm>
  <deque> <functional> <map> <memory> <optional> <random> <set> <span> <variant>)
