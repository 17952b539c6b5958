foreach(folder runtime dsl schedules ops fusion sharding generators)
  add_subdirectory(${folder})
endforeach()

# The compiler. It is shared so that a plug-in's ops register in the same place as ours.
add_library(fusewright SHARED)
add_library(fusewright::fusewright ALIAS fusewright)
target_compile_features(fusewright PUBLIC cxx_std_20)
target_include_directories(fusewright PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fusewright
  PUBLIC fmt::fmt Halide::Halide
  PRIVATE fusewright_runtime fusewright_dsl fusewright_schedules fusewright_ops fusewright_fusion
          fusewright_sharding yaml-cpp fusewright_generators fusewright_frontends fusewright_gpu_lowering fusewright_gpu_printer
          fusewright_kernel_abi fusewright_processes ${CMAKE_DL_LIBS})
# Workers of the thread pool outlive every call, so the library must never be unloaded.
target_link_options(fusewright PRIVATE LINKER:-z,nodelete)
add_dependencies(fusewright fusewright_kernel_worker fusewright_runtime_archive
                 fusewright_emulator_driver)

add_subdirectory(generators/sparseflow)
add_subdirectory(frontends)
