set(cpu_sources
  dims.cpp environment.cpp executor.cpp frame.cpp model_abi.cpp pages.cpp queue.cpp region_runner.cpp
  state_store.cpp status.cpp tile_runner.cpp weights_file.cpp
  cpu/cpus.cpp cpu/enter_kernel.cpp cpu/isa.cpp cpu/kernel_imports.cpp
  cpu/row_blocks.cpp cpu/stream_zeros.cpp cpu/thread_pool.cpp
  distributed/box.cpp distributed/exchange.cpp distributed/model_abi.cpp distributed/ranks.cpp)
set(gpu_sources gpu/driver.cpp gpu/graph_cache.cpp gpu/model_abi.cpp gpu/queue.cpp)
list(TRANSFORM cpu_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(FUSEWRIGHT_CPU_RUNTIME_SOURCES ${cpu_sources} PARENT_SCOPE)

# This is linked into users' programs. It needs the C library alone, so that `cc` can link it.
function(fusewright_add_runtime target kind)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;OPTIONS")
  add_library(${target} ${kind} ${arg_SOURCES})
  target_include_directories(${target} PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE Halide::Runtime Threads::Threads fusewright_xxhash)
  target_compile_options(${target} PRIVATE -O2 -fno-exceptions -fno-rtti ${arg_OPTIONS})
endfunction()

# UBSan checks the compiler's virtual calls against the types of the runtime's objects. A C program
# has no library for the runtime to make that check with.
fusewright_add_runtime(fusewright_runtime OBJECT SOURCES ${cpu_sources} ${gpu_sources}
  OPTIONS $<$<BOOL:${FUSEWRIGHT_SANITIZE}>:-frtti> $<$<BOOL:${FUSEWRIGHT_SANITIZE}>:-fno-sanitize=vptr>)

# A model's library starts as a copy of one of these archives.
add_subdirectory(cpu/microkernels)
set(unchecked -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)
fusewright_add_runtime(fusewright_cpu_archive STATIC OPTIONS ${unchecked}
  SOURCES ${cpu_sources} $<TARGET_OBJECTS:fusewright_microkernels>)
fusewright_add_runtime(fusewright_gpu_archive STATIC OPTIONS ${unchecked}
  SOURCES ${gpu_sources} $<TARGET_OBJECTS:fusewright_cpu_archive> $<TARGET_OBJECTS:fusewright_microkernels>)
foreach(device cpu gpu)
  set_target_properties(fusewright_${device}_archive PROPERTIES
    OUTPUT_NAME runtime-${device} ARCHIVE_OUTPUT_DIRECTORY ${FUSEWRIGHT_SUPPORT_DIR})
endforeach()

foreach(file distributed/communicator.h cpu/kernel_imports.txt model_abi.h over_mpi.h)
  configure_file(${file} ${FUSEWRIGHT_SUPPORT_DIR}/${file} COPYONLY)
endforeach()
