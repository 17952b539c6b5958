# A new op is one file here, and no line of CMake.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
fusewright_layer(ops HALIDE USES schedules SOURCES ${sources})
