# This is linked into users' programs. It needs the C library alone, so that `cc` can link it.
add_library(fusewright_runtime OBJECT
  box.cpp dims.cpp environment.cpp exchange.cpp executor.cpp ranks.cpp sharded_model_abi.cpp
  gpu_driver.cpp gpu_model_abi.cpp gpu_queue.cpp isa.cpp
  kernel_imports.cpp model_abi.cpp pages.cpp queue.cpp region_runner.cpp status.cpp thread_pool.cpp
  weights_file.cpp)
target_include_directories(fusewright_runtime PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fusewright_runtime PRIVATE Halide::Runtime Threads::Threads fusewright_xxhash)
target_compile_options(fusewright_runtime PRIVATE -O2 -fno-exceptions -fno-rtti)

add_library(fusewright_runtime_archive STATIC $<TARGET_OBJECTS:fusewright_runtime>)
set_target_properties(fusewright_runtime_archive PROPERTIES
  OUTPUT_NAME runtime ARCHIVE_OUTPUT_DIRECTORY ${FUSEWRIGHT_SUPPORT_DIR})
foreach(file communicator.h kernel_imports.txt model_abi.h over_mpi.h)
  configure_file(${file} ${FUSEWRIGHT_SUPPORT_DIR}/${file} COPYONLY)
endforeach()
