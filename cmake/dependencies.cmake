# Each library comes from the system if it is there, and otherwise from a pinned download.
include(FetchContent)

find_package(Threads REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

# Halide's own wheel, in the environment of Python_EXECUTABLE, unless Halide_DIR names another.
if(NOT Halide_DIR)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('halide').submodule_search_locations[0])"
    OUTPUT_VARIABLE halide_wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(halide_wheel)
    set(Halide_DIR ${halide_wheel}/lib64/cmake/Halide)
    set(HalideHelpers_DIR ${halide_wheel}/lib64/cmake/HalideHelpers)
  endif()
endif()
find_package(Halide 21.0.0 EXACT QUIET)
if(NOT Halide_FOUND)
  message(FATAL_ERROR "Halide 21.0.0 is missing: ${Python_EXECUTABLE} -m pip install halide==21.0.0")
endif()

function(fusewright_download name repository tag debian_package)
  message(STATUS "${name} is not installed; downloading ${tag}. "
                 "If that fails: apt-get install ${debian_package}")
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag}
                       GIT_SHALLOW ON SYSTEM EXCLUDE_FROM_ALL ${ARGN})
  FetchContent_MakeAvailable(${name})
endfunction()

# Defines the target fusewright_<name> for a library that is only headers.
function(fusewright_headers name header subdirectory repository tag debian_package)
  find_path(${name}_INCLUDE_DIR ${header})
  set(directory ${${name}_INCLUDE_DIR})
  if(NOT directory)
    fusewright_download(${name} ${repository} ${tag} ${debian_package} SOURCE_SUBDIR headers-only)
    FetchContent_GetProperties(${name} SOURCE_DIR source)
    set(directory ${source}/${subdirectory})
  endif()
  add_library(fusewright_${name} INTERFACE)
  target_include_directories(fusewright_${name} SYSTEM INTERFACE ${directory})
endfunction()

find_package(fmt 9 QUIET)
if(NOT fmt_FOUND)
  fusewright_download(fmt fmtlib/fmt 9.1.0 libfmt-dev)
endif()
find_package(yaml-cpp 0.7 QUIET)
if(NOT yaml-cpp_FOUND)
  set(YAML_CPP_BUILD_TOOLS OFF)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
  fusewright_download(yaml-cpp jbeder/yaml-cpp 0.8.0 libyaml-cpp-dev)
endif()
# Version 0.7 has only the plain name.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()
fusewright_headers(cli11 CLI/CLI.hpp include CLIUtils/CLI11 v2.1.2 libcli11-dev)
fusewright_headers(json nlohmann/json.hpp include nlohmann/json v3.11.2 nlohmann-json3-dev)
fusewright_headers(protozero protozero/pbf_reader.hpp include mapbox/protozero v1.7.1 libprotozero-dev)
fusewright_headers(xxhash xxhash.h . Cyan4973/xxHash v0.8.1 libxxhash-dev)
if(FUSEWRIGHT_TESTS)
  fusewright_headers(doctest doctest/doctest.h . doctest/doctest v2.4.9 doctest-dev)
endif()
if(FUSEWRIGHT_BENCHMARKS)
  find_package(benchmark QUIET)
  if(NOT benchmark_FOUND)
    set(BENCHMARK_ENABLE_TESTING OFF)
    fusewright_download(benchmark google/benchmark v1.7.1 libbenchmark-dev)
  endif()
endif()
