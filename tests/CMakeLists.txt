set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(cache FUSEWRIGHT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernel-cache)

add_library(test_support OBJECT support.cpp)
target_link_libraries(test_support PUBLIC fusewright fusewright_doctest)
target_include_directories(test_support PUBLIC .)
target_compile_options(test_support PUBLIC -O0)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
add_executable(unit_tests main.cpp ${sources})
set_source_files_properties(schedules/search_test.cpp PROPERTIES
  COMPILE_DEFINITIONS RECORDED_TRIALS="${CMAKE_CURRENT_SOURCE_DIR}/schedules/recorded")
set_source_files_properties(generators/tuning_test.cpp PROPERTIES
  COMPILE_DEFINITIONS SANITIZED=$<IF:$<BOOL:${FUSEWRIGHT_SANITIZE}>,true,false>)
target_link_libraries(unit_tests PRIVATE test_support)
foreach(suite ops property sharding templates gpu tuning schedules fusion generators dsl runtime)
  add_test(NAME ${suite} COMMAND unit_tests --test-suite=${suite})
  set_tests_properties(${suite} PROPERTIES ENVIRONMENT ${cache})
endforeach()

add_test(NAME rule_drift COMMAND sh -c "$0 shard table --synthesize | diff $1 -"
  $<TARGET_FILE:fusewright_cli> ${PROJECT_SOURCE_DIR}/sharding/planner/builtin_rules.yaml)

find_package(MPI COMPONENTS C)
if(MPI_FOUND)
  add_executable(ranks_tests mpi/ranks.cpp)
  target_link_libraries(ranks_tests PRIVATE test_support MPI::MPI_C)
  target_compile_definitions(ranks_tests PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()

# The ABI is tested from C, against both libraries, with each instruction set that the CPU has.
foreach(library sparseflow sparseflow_shared)
  add_executable(${library}_test generators/sparseflow_abi_test.c)
  target_link_libraries(${library}_test PRIVATE ${library})
  set_target_properties(${library}_test PROPERTIES LINKER_LANGUAGE C C_STANDARD 99)
endforeach()
add_test(NAME sparseflow_shared COMMAND sparseflow_shared_test)
foreach(isa baseline avx2 avx512)
  add_test(NAME sparseflow_${isa} COMMAND sparseflow_test)
  set_tests_properties(sparseflow_${isa} PROPERTIES ENVIRONMENT FUSEWRIGHT_MAX_ISA=${isa})
endforeach()

# The runtime again, for the test of many threads.
fusewright_add_runtime(runtime_tsan STATIC SOURCES ${FUSEWRIGHT_CPU_RUNTIME_SOURCES}
  OPTIONS -fno-sanitize=all -U_GLIBCXX_ASSERTIONS -fsanitize=thread)

# Every build compiles these, so that they do not rot.
add_library(fuzz_readers OBJECT fuzz/mutate_protobuf.cpp fuzz/readers.cpp)
target_link_libraries(fuzz_readers PUBLIC fusewright fusewright_protozero)
if(FUSEWRIGHT_SANITIZE)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_readers)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()

add_executable(gpu_cases gpu/bundle_cases.cpp)
target_link_libraries(gpu_cases PRIVATE fusewright)
target_include_directories(gpu_cases PRIVATE .)
target_compile_options(gpu_cases PRIVATE -O0)

find_path(cuda_headers cuda.h HINTS $ENV{CUDA_PATH}/include /usr/local/cuda/include)
find_path(hip_headers hip/hip_runtime_api.h HINTS $ENV{ROCM_PATH}/include /opt/rocm/include)
foreach(vendor cuda hip)
  if(${vendor}_headers)
    add_library(stand_in_${vendor} MODULE gpu/stand_in_driver.c)
    target_include_directories(stand_in_${vendor} SYSTEM PRIVATE ${${vendor}_headers})
    target_compile_options(stand_in_${vendor} PRIVATE -Wno-unused-parameter -fno-sanitize=all)
    target_link_options(stand_in_${vendor} PRIVATE -fno-sanitize=all)
    set_target_properties(stand_in_${vendor} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  endif()
endforeach()
if(hip_headers)
  target_compile_definitions(stand_in_hip PRIVATE STAND_IN_FOR_HIP __HIP_PLATFORM_AMD__)
endif()

set(pytest ${Python_EXECUTABLE} -m pytest)
if(FUSEWRIGHT_SANITIZE)
  list(APPEND pytest -m "not unsanitized")
  set_tests_properties(rule_drift PROPERTIES DISABLED ON)  # It would take most of the time.
endif()
add_test(NAME end_to_end COMMAND ${pytest} --ignore tests/gpu --ignore tests/mpi --ignore tests/install
  --ignore tests/python --ignore tests/pytorch
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME gpu_end_to_end COMMAND ${pytest} tests/gpu WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME mpi_end_to_end COMMAND ${pytest} tests/mpi WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(end_to_end gpu_end_to_end mpi_end_to_end
  PROPERTIES ENVIRONMENT "${cache};FUSEWRIGHT_BUILD=${PROJECT_BINARY_DIR}")
if(FUSEWRIGHT_PYTHON)
  add_test(NAME python COMMAND ${pytest} tests/python WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(python PROPERTIES ENVIRONMENT
    "${cache};FUSEWRIGHT_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endif()

# The long suites start first, so that none is left to run alone at the end.
set_tests_properties(ops schedules rule_drift end_to_end gpu_end_to_end mpi_end_to_end
  PROPERTIES COST 1000)
