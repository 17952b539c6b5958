# The tests run all of these. They also build score.c, with the commands in its first comment.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

foreach(program layer grow steer)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE Fusewright::fusewright)
endforeach()

add_library(own_op MODULE own_op.cpp)
target_link_libraries(own_op PRIVATE Fusewright::fusewright)
