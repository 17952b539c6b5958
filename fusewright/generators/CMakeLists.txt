fusewright_layer(generators HALIDE USES ops fusion LIBRARIES fusewright_xxhash SOURCES
  arena.cpp c_api.cpp compile.cpp digest.cpp files.cpp locate.cpp generate.cpp image.cpp
  kernel_cache.cpp library.cpp loaded_kernel.cpp plan.cpp process.cpp sample_inputs.cpp
  session.cpp weights.cpp)

add_executable(fusewright_kernel_worker kernel_worker.cpp)
target_include_directories(fusewright_kernel_worker PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fusewright_kernel_worker PRIVATE Halide::Halide)
set_target_properties(fusewright_kernel_worker PROPERTIES
  OUTPUT_NAME kernel-worker RUNTIME_OUTPUT_DIRECTORY ${FUSEWRIGHT_SUPPORT_DIR})
