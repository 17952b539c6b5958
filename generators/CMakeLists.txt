add_subdirectory(gpu)

# What the compiler's library and the kernel worker both have.
add_library(fusewright_processes OBJECT support/files.cpp support/process.cpp support/scratch_on_signal.cpp)
target_include_directories(fusewright_processes PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})
target_link_libraries(fusewright_processes PUBLIC fmt::fmt)

fusewright_layer(lowering_passes HALIDE SOURCES
  kernel/invariant_calls.cpp kernel/loop_passes.cpp kernel/lowering_passes.cpp
  kernel/peel_offsets.cpp kernel/vector_passes.cpp)
target_include_directories(fusewright_lowering_passes PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})

fusewright_layer(generators HALIDE USES fusion sharding LIBRARIES fusewright_json fusewright_xxhash SOURCES
  c_api.cpp check.cpp compile.cpp library.cpp model_file.cpp session.cpp sharded.cpp
  checking/first_departure.cpp checking/guarded.cpp checking/profile.cpp checking/sample_inputs.cpp
  gpu/device_memory.cpp gpu/toolchain.cpp
  kernel/compile_kernels.cpp kernel/generate.cpp kernel/graph_knobs.cpp kernel/loaded_kernel.cpp
  kernel/records.cpp
  kernel/progress.cpp kernel/workload_key.cpp
  program/arena.cpp program/batch_axis.cpp program/batch_loops.cpp program/dump.cpp program/image.cpp
  program/in_place.cpp program/plan.cpp program/row_loops.cpp program/side_by_side.cpp
  program/tile_loops.cpp program/weights.cpp program/work.cpp
  support/cache_folder.cpp support/digest.cpp
  tuning/cases.cpp tuning/child.cpp tuning/graph_search.cpp tuning/model_race.cpp tuning/race.cpp
  tuning/pack.cpp tuning/report.cpp tuning/tasks.cpp
  tuning/tune.cpp)
set_source_files_properties(gpu/toolchain.cpp PROPERTIES
  COMPILE_DEFINITIONS FUSEWRIGHT_HOST_COMPILER="${CMAKE_CXX_COMPILER}")

foreach(file device.py graphs.py time_candidates.py)
  configure_file(tuning/scripts/${file} ${FUSEWRIGHT_SUPPORT_DIR}/scripts/${file} COPYONLY)
endforeach()

add_executable(fusewright_kernel_worker kernel/kernel_worker.cpp kernel/no_bounds_asserts.cpp)
target_link_libraries(fusewright_kernel_worker PRIVATE
  fusewright_gpu_lowering fusewright_gpu_printer fusewright_lowering_passes fusewright_processes
  fusewright_processor Halide::Halide ${CMAKE_DL_LIBS})
set_target_properties(fusewright_kernel_worker PROPERTIES
  OUTPUT_NAME kernel-worker RUNTIME_OUTPUT_DIRECTORY ${FUSEWRIGHT_SUPPORT_DIR})
