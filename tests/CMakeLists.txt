set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
add_executable(unit_tests main.cpp support.cpp ${sources})
target_include_directories(unit_tests PRIVATE .)
target_link_libraries(unit_tests PRIVATE fusewright fusewright_doctest)
target_compile_options(unit_tests PRIVATE -O0)
