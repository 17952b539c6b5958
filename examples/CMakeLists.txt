# The tests run all of these. They also build score.c and generate.cpp, as their first comments say.
# The folder `project` is a project of its own, which `make check-install` builds.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

foreach(program layer grow steer)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE fusewright::fusewright)
endforeach()

add_subdirectory(tutorial)

fusewright_add_plugin(own_op own_op.cpp)
fusewright_add_plugin(rms_rope project/rms_rope.cpp project/norm_graph.cpp)
fusewright_add_plugin(example_ops
  ops/int4_swiglu.cpp ops/linear_recurrence.cpp ops/mixture_of_experts.cpp ops/paged_attention.cpp
  ops/selective_scan.cpp ops/window_attention.cpp)
