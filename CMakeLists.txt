cmake_minimum_required(VERSION 3.28)
project(Fusewright VERSION 0.1.0 LANGUAGES C CXX)

option(FUSEWRIGHT_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(FUSEWRIGHT_BENCHMARKS "Build the benchmarks, which need OpenBLAS" OFF)
option(FUSEWRIGHT_PYTHON "Build the Python module, which needs nanobind" OFF)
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

include(cmake/dependencies.cmake)
include(cmake/layers.cmake)
include(cmake/FusewrightLibrary.cmake)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
                    $<$<BOOL:${FUSEWRIGHT_WERROR}>:-Werror>)
if(NOT CMAKE_BUILD_TYPE)
  # The speed of kernels does not depend on how the compiler was optimised, and builds do.
  add_compile_options(-O1)
endif()

add_subdirectory(fusewright)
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
