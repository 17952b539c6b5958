# A project of a user's. It needs ranker.onnx beside it, such as the DLRM of make_dlrm.py --small, and
# ranker.tuning.jsonl from `fusewright tune`.
cmake_minimum_required(VERSION 3.21)
project(Service CXX)

if(FUSEWRIGHT_GIT)
  include(FetchContent)
  FetchContent_Declare(Fusewright GIT_REPOSITORY ${FUSEWRIGHT_GIT} GIT_TAG ${FUSEWRIGHT_TAG})
  FetchContent_MakeAvailable(Fusewright)
else()
  find_package(Fusewright REQUIRED)
endif()

fusewright_add_library(ranker MODEL ranker.onnx TARGETS x86-64 RECORDS ranker.tuning.jsonl)
fusewright_add_library(norm GRAPH norm_graph.cpp OPS rms_rope.cpp)
add_executable(server server.cpp)
target_link_libraries(server PRIVATE ranker norm fusewright::sparseflow)

add_executable(check check.cpp rms_rope.cpp)
target_link_libraries(check PRIVATE fusewright::fusewright)
