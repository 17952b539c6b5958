# From launches to source and host code. The kernel worker has this too, without the rest of us.
fusewright_layer(gpu_printer HALIDE SOURCES host.cpp operations.cpp print.cpp
  print_template.cpp values.cpp)
target_include_directories(fusewright_gpu_printer PUBLIC ${FUSEWRIGHT_INCLUDE_DIR})

file(GLOB device_headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} device/*.h templates/*.h)
foreach(file ${device_headers})
  configure_file(${file} ${FUSEWRIGHT_SUPPORT_DIR}/${file} COPYONLY)
endforeach()

add_library(fusewright_emulator_driver MODULE emulator/driver.cpp)
target_include_directories(fusewright_emulator_driver PRIVATE ${FUSEWRIGHT_INCLUDE_DIR})
set_target_properties(fusewright_emulator_driver PROPERTIES
  OUTPUT_NAME emulator-driver LIBRARY_OUTPUT_DIRECTORY ${FUSEWRIGHT_SUPPORT_DIR})

include(CheckLinkerFlag)
check_linker_flag(CXX -fsanitize=address FUSEWRIGHT_HAS_ASAN)
if(NOT FUSEWRIGHT_HAS_ASAN)
  message(STATUS "The compiler has no AddressSanitizer, so there will be no GPU emulator")
  return()
endif()
add_executable(fusewright_emulator emulator/async.cpp emulator/grid.cpp emulator/main.cpp
  emulator/matrix.cpp)
target_include_directories(fusewright_emulator PRIVATE ${FUSEWRIGHT_INCLUDE_DIR})
# Only the kernels are checked, and the C library's copies.
target_compile_options(fusewright_emulator PRIVATE -O2 -fcf-protection=none -fno-sanitize=all)
target_link_options(fusewright_emulator PRIVATE -fsanitize=address LINKER:--no-as-needed)
target_link_libraries(fusewright_emulator PRIVATE m ${CMAKE_DL_LIBS})
set_target_properties(fusewright_emulator PROPERTIES
  OUTPUT_NAME gpu-emulator ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${FUSEWRIGHT_SUPPORT_DIR})
add_dependencies(fusewright_emulator_driver fusewright_emulator)
