# fusewright_layer(<name> [HALIDE] SOURCES … [USES <layer>…] [LIBRARIES …])
#
# One folder of the compiler, as the object library fusewright_<name>. They are objects because an
# archive would drop the files whose only effect is to register an op. HALIDE precompiles Halide.h.
function(fusewright_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "HALIDE" "" "SOURCES;USES;LIBRARIES")
  set(target fusewright_${name})
  add_library(${target} OBJECT ${arg_SOURCES})
  list(TRANSFORM arg_USES PREPEND fusewright_)
  target_link_libraries(${target} PUBLIC ${arg_USES} fmt::fmt PRIVATE ${arg_LIBRARIES})
  fusewright_unity_build(${target})
  if(arg_HALIDE)
    fusewright_use_halide(${target})
  endif()
endfunction()

# Files instantiate much the same templates, so several are compiled as one. Names that are private
# to a file must therefore differ from those of the target's other files.
function(fusewright_unity_build target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${FUSEWRIGHT_UNITY} UNITY_BUILD_BATCH_SIZE 8)
endfunction()

# Halide.h takes most of the time to compile a small file, so targets share one precompiled copy.
function(fusewright_use_halide target)
  target_link_libraries(${target} PRIVATE Halide::Halide)
  if(target STREQUAL fusewright_dsl)
    target_precompile_headers(${target} PRIVATE <Halide.h> <fmt/format.h> <fmt/ranges.h>
                              <filesystem> <random> <ranges> <regex> <span>)
  else()
    target_precompile_headers(${target} REUSE_FROM fusewright_dsl)
  endif()
endfunction()
