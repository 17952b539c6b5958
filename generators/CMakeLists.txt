add_subdirectory(gpu)

# What the compiler's library and the kernel worker both have.
add_library(fusewright_processes OBJECT files.cpp process.cpp)
target_include_directories(fusewright_processes PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})
target_link_libraries(fusewright_processes PUBLIC fmt::fmt)

fusewright_layer(kernel_abi HALIDE SOURCES kernel_abi.cpp)
target_include_directories(fusewright_kernel_abi PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})

fusewright_layer(generators HALIDE USES fusion sharding LIBRARIES fusewright_json fusewright_xxhash SOURCES
  arena.cpp c_api.cpp cache_folder.cpp check.cpp compile.cpp compile_kernels.cpp digest.cpp
  first_departure.cpp generate.cpp guarded.cpp image.cpp library.cpp loaded_kernel.cpp plan.cpp
  profile.cpp sample_inputs.cpp session.cpp sharded.cpp weights.cpp work.cpp
  gpu/cases.cpp gpu/device_memory.cpp gpu/toolchain.cpp
  tuning/child.cpp tuning/pack.cpp tuning/report.cpp tuning/sites.cpp tuning/tasks.cpp tuning/tune.cpp)
set_source_files_properties(gpu/toolchain.cpp PROPERTIES
  COMPILE_DEFINITIONS FUSEWRIGHT_HOST_COMPILER="${CMAKE_CXX_COMPILER}")

add_executable(fusewright_kernel_worker kernel_worker.cpp)
target_link_libraries(fusewright_kernel_worker PRIVATE
  fusewright_gpu_lowering fusewright_gpu_printer fusewright_kernel_abi fusewright_processes
  Halide::Halide ${CMAKE_DL_LIBS})
set_target_properties(fusewright_kernel_worker PROPERTIES
  OUTPUT_NAME kernel-worker RUNTIME_OUTPUT_DIRECTORY ${FUSEWRIGHT_SUPPORT_DIR})
