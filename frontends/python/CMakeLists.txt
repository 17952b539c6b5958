find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS arrays.cpp graph.cpp model.cpp module.cpp openmp.cpp
  sharding.cpp)
target_link_libraries(_core PRIVATE fusewright ${CMAKE_DL_LIBS})
target_compile_definitions(_core PRIVATE FUSEWRIGHT_VERSION="${PROJECT_VERSION}")

# With the folder `python` of the build on PYTHONPATH, the package works without being installed.
set(package ${PROJECT_BINARY_DIR}/python/fusewright)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS fusewright/*.py* fusewright/py.typed fusewright/torch)
foreach(entry ${entries})
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()
