# This is linked into users' programs. It needs the C library alone, so that `cc` can link it.
function(fusewright_add_runtime target kind)
  set(sources
    dims.cpp environment.cpp executor.cpp model_abi.cpp pages.cpp queue.cpp region_runner.cpp
    state_store.cpp status.cpp weights_file.cpp
    cpu/cpus.cpp cpu/enter_kernel.cpp cpu/isa.cpp cpu/kernel_imports.cpp
    cpu/row_blocks.cpp cpu/stream_zeros.cpp cpu/thread_pool.cpp
    distributed/box.cpp distributed/exchange.cpp distributed/model_abi.cpp distributed/ranks.cpp
    gpu/driver.cpp gpu/graph_cache.cpp gpu/model_abi.cpp gpu/queue.cpp)
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  add_library(${target} ${kind} ${sources})
  target_include_directories(${target} PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE Halide::Runtime Threads::Threads fusewright_xxhash)
  target_compile_options(${target} PRIVATE -O2 -fno-exceptions -fno-rtti ${ARGN})
endfunction()

# UBSan checks the compiler's virtual calls against the types of the runtime's objects. A C program
# has no library for the runtime to make that check with.
fusewright_add_runtime(fusewright_runtime OBJECT
  $<$<BOOL:${FUSEWRIGHT_SANITIZE}>:-frtti> $<$<BOOL:${FUSEWRIGHT_SANITIZE}>:-fno-sanitize=vptr>)
fusewright_add_runtime(fusewright_runtime_archive STATIC -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)
add_subdirectory(cpu/microkernels)
target_sources(fusewright_runtime_archive PRIVATE $<TARGET_OBJECTS:fusewright_microkernels>)
set_target_properties(fusewright_runtime_archive PROPERTIES
  OUTPUT_NAME runtime ARCHIVE_OUTPUT_DIRECTORY ${FUSEWRIGHT_SUPPORT_DIR})
foreach(file distributed/communicator.h cpu/kernel_imports.txt model_abi.h over_mpi.h)
  configure_file(${file} ${FUSEWRIGHT_SUPPORT_DIR}/${file} COPYONLY)
endforeach()
