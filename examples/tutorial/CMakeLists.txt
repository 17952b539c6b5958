fusewright_add_plugin(tutorial cosine.cpp scorer.cpp)

fusewright_add_library(scorer GRAPH scorer.cpp OPS cosine.cpp TARGETS x86-64)
add_executable(service service.cpp)
target_link_libraries(service PRIVATE scorer)
