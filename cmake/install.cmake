# One layout serves `cmake --install` and the wheel, where it lies in site-packages/fusewright. It
# can be moved. libHalide is not in it: a wheel has Halide's beside it, and any other installation
# uses the one that it was built with.
include(CMakePackageConfigHelpers)

get_filename_component(halide_root ${Halide_DIR}/../../.. ABSOLUTE)
get_filename_component(halide_libraries ${Halide_DIR}/../.. ABSOLUTE)
get_filename_component(halide_libraries ${halide_libraries} NAME)
if(SKBUILD)
  set(halide_root ../halide)
endif()

function(install_binary target folder to_root)
  set(root $ORIGIN/${to_root})
  cmake_path(APPEND root ${halide_root} ${halide_libraries} OUTPUT_VARIABLE halide)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${root}/lib;${halide}")
  install(TARGETS ${target} DESTINATION ${folder})
endfunction()
install_binary(fusewright_cli bin ..)
install_binary(fusewright lib ..)
install_binary(fusewright_kernel_worker lib/fusewright ../..)
install(DIRECTORY ${FUSEWRIGHT_SUPPORT_DIR} DESTINATION lib USE_SOURCE_PERMISSIONS
  PATTERN kernel-worker EXCLUDE)

# Those that came from the system go along, so that nothing but the C and C++ runtimes is needed.
foreach(library fmt::fmt yaml-cpp::yaml-cpp)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    get_target_property(file ${library} LOCATION)
    file(REAL_PATH ${file} file)
    install(PROGRAMS ${file} DESTINATION lib RENAME $<TARGET_SONAME_FILE_NAME:${library}>)
  endif()
endforeach()
get_target_property(fmt_includes fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
install(DIRECTORY $<LIST:GET,${fmt_includes},0>/fmt DESTINATION include)
install(DIRECTORY ${FUSEWRIGHT_LAYERS} DESTINATION include/fusewright FILES_MATCHING PATTERN *.h
  PATTERN cli EXCLUDE PATTERN python EXCLUDE)

install(TARGETS sparseflow sparseflow_shared DESTINATION lib)
install(FILES ${PROJECT_BINARY_DIR}/sparseflow/sparseflow.h DESTINATION include/sparseflow)
install(DIRECTORY ${PROJECT_BINARY_DIR}/sparseflow DESTINATION share
  FILES_MATCHING REGEX "[.](ptx|cubin|hsaco)$")

set(version_file ${PROJECT_BINARY_DIR}/package/FusewrightConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
configure_file(cmake/FusewrightConfig.cmake.in package/FusewrightConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/FusewrightConfig.cmake ${version_file}
  cmake/FusewrightLibrary.cmake DESTINATION lib/cmake/Fusewright)

if(SKBUILD)
  install_binary(_core . .)
  set(found_by_cmake ${SKBUILD_DATA_DIR}/share/cmake/Fusewright)
  install(FILES cmake/FusewrightInWheel.cmake DESTINATION ${found_by_cmake} RENAME FusewrightConfig.cmake)
  install(FILES ${version_file} DESTINATION ${found_by_cmake})
endif()
