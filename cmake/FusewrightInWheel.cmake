# CMake searches the prefixes of the folders on PATH, and so finds this file in a virtual environment
# that is active. The package itself is in site-packages.
file(GLOB fusewright_package
  ${CMAKE_CURRENT_LIST_DIR}/../../../lib*/python*/*-packages/fusewright/lib/cmake/Fusewright)
list(GET fusewright_package 0 fusewright_package)
include(${fusewright_package}/FusewrightConfig.cmake)
