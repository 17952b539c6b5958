# This is linked into users' programs. It needs the C library alone, so that `cc` can link it.
add_library(fusewright_runtime OBJECT
  dims.cpp environment.cpp executor.cpp gpu_driver.cpp gpu_model_abi.cpp gpu_queue.cpp isa.cpp
  kernel_imports.cpp model_abi.cpp pages.cpp queue.cpp region_runner.cpp status.cpp thread_pool.cpp
  weights_file.cpp)
target_include_directories(fusewright_runtime PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fusewright_runtime PRIVATE Halide::Runtime Threads::Threads)
target_compile_options(fusewright_runtime PRIVATE -O2 -fno-exceptions -fno-rtti)

add_library(fusewright_runtime_archive STATIC $<TARGET_OBJECTS:fusewright_runtime>)
set_target_properties(fusewright_runtime_archive PROPERTIES
  OUTPUT_NAME runtime ARCHIVE_OUTPUT_DIRECTORY ${FUSEWRIGHT_SUPPORT_DIR})
configure_file(model_abi.h ${FUSEWRIGHT_SUPPORT_DIR}/model_abi.h COPYONLY)
configure_file(kernel_imports.txt ${FUSEWRIGHT_SUPPORT_DIR}/kernel_imports.txt COPYONLY)
