cmake_minimum_required(VERSION 3.28)
project(Fusewright VERSION 0.1.0 LANGUAGES C CXX)

option(FUSEWRIGHT_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(FUSEWRIGHT_BENCHMARKS "Build the benchmarks, which need OpenBLAS" OFF)
option(FUSEWRIGHT_PYTHON "Build the Python module, which needs nanobind" OFF)
option(FUSEWRIGHT_SANITIZE "Instrument for ASan, UBSan and libFuzzer, which needs Clang" OFF)
option(FUSEWRIGHT_UNITY "Compile several files at once, which makes a full build much faster" ON)
option(FUSEWRIGHT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# The compiler finds its worker and the runtime here, relative to its own library.
set(FUSEWRIGHT_SUPPORT_DIR ${PROJECT_BINARY_DIR}/lib/fusewright)

# Headers are included as <fusewright/LAYER/…>, through one link for each layer.
set(FUSEWRIGHT_LAYERS runtime dsl schedules ops fusion sharding generators frontends)
set(FUSEWRIGHT_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${FUSEWRIGHT_INCLUDE_DIR}/fusewright)
foreach(layer ${FUSEWRIGHT_LAYERS})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${layer} ${FUSEWRIGHT_INCLUDE_DIR}/fusewright/${layer} SYMBOLIC)
endforeach()

include(cmake/dependencies.cmake)
include(cmake/layers.cmake)
include(cmake/FusewrightLibrary.cmake)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
                    $<$<BOOL:${FUSEWRIGHT_WERROR}>:-Werror>)
if(NOT CMAKE_BUILD_TYPE)
  # The speed of kernels does not depend on how the compiler was optimised, and builds do.
  add_compile_options(-O1)
endif()

if(FUSEWRIGHT_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -gline-tables-only -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers} -fuse-ld=lld-19)
endif()

foreach(folder runtime dsl schedules ops fusion sharding generators)
  add_subdirectory(${folder})
endforeach()

# The compiler. It is shared so that a plug-in's ops register in the same place as ours.
add_library(fusewright SHARED)
add_library(fusewright::fusewright ALIAS fusewright)
target_compile_features(fusewright PUBLIC cxx_std_20)
target_include_directories(fusewright PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})
target_link_libraries(fusewright
  PUBLIC fmt::fmt Halide::Halide
  PRIVATE fusewright_runtime fusewright_microkernels
          fusewright_dsl fusewright_schedules fusewright_ops fusewright_fusion
          fusewright_sharding fusewright_derived_rules
          fusewright_generators fusewright_frontends fusewright_gpu_lowering
          fusewright_gpu_printer fusewright_lowering_passes fusewright_processes fusewright_processor
          yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS})
# Workers of the thread pool outlive every call, so the library must never be unloaded.
target_link_options(fusewright PRIVATE LINKER:-z,nodelete)
add_dependencies(fusewright fusewright_kernel_worker fusewright_cpu_archive fusewright_gpu_archive
                 fusewright_emulator_driver)

add_subdirectory(generators/sparseflow)
add_subdirectory(frontends)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
endif()
if(FUSEWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
if(FUSEWRIGHT_BENCHMARKS)
  add_subdirectory(bench)
endif()
