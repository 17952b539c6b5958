# The tests run all of these. They also build score.c and generate.cpp, as their first comments say.
# The folder `project` is a project of its own, which `make check-install` builds.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

foreach(program layer grow steer)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE fusewright::fusewright)
endforeach()

add_library(own_op MODULE own_op.cpp)
target_link_libraries(own_op PRIVATE fusewright::fusewright)

add_library(rms_rope MODULE project/rms_rope.cpp project/norm_graph.cpp)
target_link_libraries(rms_rope PRIVATE fusewright::fusewright)
