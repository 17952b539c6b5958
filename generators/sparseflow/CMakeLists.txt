set(output_dir ${PROJECT_BINARY_DIR}/sparseflow)
set(runtime ${PROJECT_SOURCE_DIR}/runtime/sparseflow)
set(SPARSEFLOW_RECORDS "" CACHE FILEPATH "Records of `fusewright tune sparseflow` to build with")

add_executable(sparseflow_generators generators.cpp ../kernel/no_bounds_asserts.cpp)
target_link_libraries(sparseflow_generators PRIVATE fusewright Halide::Generator)
set_target_properties(sparseflow_generators PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# As in dsl/halide/target.h, but with asserts, so that a kernel reports an allocation that fails. A
# generator refuses any other. add_halide_library is no use here: it would
# bring Halide's runtime, and its dispatch between instruction sets.
set(baseline x86-64-linux-no_runtime-no_bounds_query-large_buffers)
set(avx2 ${baseline}-sse41-avx-avx2-fma-f16c)
set(avx512 ${avx2}-avx512-avx512_skylake)
set(imports ${PROJECT_SOURCE_DIR}/runtime/cpu/kernel_imports.txt)

function(generate_kernels generator isas)
  foreach(dtype ${ARGN})
    foreach(isa ${isas})
      set(name fusewright_${generator}_${dtype}_${isa})
      add_custom_command(OUTPUT ${name}.o
        COMMAND sparseflow_generators -g ${generator} -f ${name} -n ${name}-raw -e object -o .
                target=${${isa}} dtype=${dtype} $<$<BOOL:${SPARSEFLOW_RECORDS}>:records=${SPARSEFLOW_RECORDS}>
        COMMAND ${CMAKE_OBJCOPY} --redefine-syms ${imports} ${name}-raw.o ${name}.o
        DEPENDS sparseflow_generators fusewright ${imports} ${SPARSEFLOW_RECORDS}
        BYPRODUCTS ${name}-raw.o
        COMMAND_EXPAND_LISTS VERBATIM)
      list(APPEND kernels ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    endforeach()
  endforeach()
  set(kernels ${kernels} PARENT_SCOPE)
endfunction()
generate_kernels(masked_matmul "baseline;avx2;avx512" f32 f16 bf16)
generate_kernels(streamed_matmul "baseline;avx2;avx512" f32 f16 bf16)
generate_kernels(plain_matmul baseline f32 f16 bf16)
generate_kernels(gather_rows "baseline;avx2;avx512" u32 u16)

foreach(tool device_source device_image)
  add_executable(sparseflow_${tool} ${tool}.cpp)
  target_link_libraries(sparseflow_${tool} PRIVATE fusewright)
  set_target_properties(sparseflow_${tool} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
set(device_source ${output_dir}/sparseflow.cu)
set(hopper_source ${output_dir}/sparseflow_wgmma.cu)
set(device_driver ${CMAKE_CURRENT_SOURCE_DIR}/gather_concat_device.h)
file(GLOB prelude ../gpu/device/*.h ../gpu/templates/*.h)
add_custom_command(OUTPUT ${device_source} ${hopper_source}
  COMMAND sparseflow_device_source ${device_driver} ${device_source} ${hopper_source}
  DEPENDS sparseflow_device_source fusewright ${device_driver} ${prelude}
  VERBATIM)

function(compile_device_source name target file)
  set(source ${device_source})
  if(name STREQUAL sm_90a)
    set(source ${hopper_source})
  endif()
  add_custom_command(OUTPUT image_${name}.c
    COMMAND sparseflow_device_image ${source} ${target} ${output_dir}/sparseflow.${file}
            fusewright_image_${name} image_${name}.c
    DEPENDS ${source}
    VERBATIM)
  set(kernels ${kernels} ${CMAKE_CURRENT_BINARY_DIR}/image_${name}.c PARENT_SCOPE)
endfunction()
compile_device_source(ptx cuda:sm_80 ptx)
foreach(architecture sm_80 sm_90 sm_90a)
  compile_device_source(${architecture} cuda:${architecture} ${architecture}.cubin)
endforeach()
foreach(architecture gfx90a gfx942 gfx1100)
  compile_device_source(${architecture} rocm:${architecture} ${architecture}.hsaco)
endforeach()

add_library(sparseflow STATIC
  ${runtime}/gather_concat.cpp ${runtime}/launchers.cpp ${runtime}/masks.cpp ${runtime}/matmul.cpp
  ${kernels} $<TARGET_OBJECTS:fusewright_runtime>)
add_library(fusewright::sparseflow ALIAS sparseflow)
target_include_directories(sparseflow PRIVATE ${FUSEWRIGHT_INCLUDE_DIR} INTERFACE ${output_dir})
target_compile_options(sparseflow PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O2;-fno-exceptions;-fno-rtti>")
target_link_libraries(sparseflow PRIVATE Halide::Runtime Threads::Threads m ${CMAKE_DL_LIBS})

add_library(sparseflow_shared SHARED ${runtime}/sparseflow.h)
target_link_libraries(sparseflow_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,sparseflow>)
target_include_directories(sparseflow_shared INTERFACE ${output_dir})
target_link_options(sparseflow_shared PRIVATE
  LINKER:--version-script=${runtime}/exports.map,--as-needed,-z,nodelete
  $<$<NOT:$<BOOL:${FUSEWRIGHT_SANITIZE}>>:LINKER:--no-undefined>)
set_target_properties(sparseflow sparseflow_shared PROPERTIES
  OUTPUT_NAME sparseflow LINKER_LANGUAGE C
  ARCHIVE_OUTPUT_DIRECTORY ${output_dir} LIBRARY_OUTPUT_DIRECTORY ${output_dir})
configure_file(${runtime}/sparseflow.h ${output_dir}/sparseflow.h COPYONLY)
