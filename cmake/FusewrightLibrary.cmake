# fusewright_add_plugin(<name> <source>…)
#
# Builds ops and graphs into lib<name>.so, for `--plugin`.
function(fusewright_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE fusewright::fusewright)
endfunction()

# fusewright_add_library(<name> MODEL <file.onnx> | GRAPH <source>
#                        [OPS <source>…] [TARGETS <target>] [RECORDS <file>]
#                        [PRECISION <precision>] [WEIGHTS <format>]
#                        [STATE <past>=<present>…] [OPTIONS <flag>…])
#
# Compiles a model at build time, into a target that brings <name>.h and its library. It defines
# <NAME>_WEIGHTS as the path of the weights in the build tree, which is also its property
# FUSEWRIGHT_WEIGHTS. GRAPH defines one NamedGraph. OPTIONS go to `fusewright compile`.
function(fusewright_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;GRAPH;RECORDS;PRECISION;WEIGHTS" "OPS;TARGETS;STATE;OPTIONS")
  list(LENGTH arg_TARGETS targets)
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "fusewright_add_library(${name}): unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  elseif((arg_MODEL AND arg_GRAPH) OR NOT (arg_MODEL OR arg_GRAPH))
    message(FATAL_ERROR "fusewright_add_library(${name}) needs either MODEL or GRAPH")
  elseif(targets GREATER 1)
    message(FATAL_ERROR "fusewright_add_library(${name}): x86-64 serves all CPUs, and each GPU needs a library of its own")
  elseif(targets EQUAL 0)
    set(arg_TARGETS x86-64)
  endif()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/fusewright/${name})
  file(MAKE_DIRECTORY ${folder})
  set(flags --target ${arg_TARGETS} ${arg_OPTIONS})
  set(inputs $<TARGET_FILE:fusewright::cli> $<TARGET_FILE:fusewright::fusewright>)
  set(model graph:)
  set(depfile)
  if(arg_MODEL)
    cmake_path(ABSOLUTE_PATH arg_MODEL OUTPUT_VARIABLE model)
    list(APPEND inputs ${model})
    list(APPEND flags --depfile ${folder}/${name}.d)
    set(depfile DEPFILE ${folder}/${name}.d)
  endif()
  if(arg_PRECISION)
    list(APPEND flags --precision ${arg_PRECISION})
  endif()
  if(arg_WEIGHTS)
    list(APPEND flags --weights ${arg_WEIGHTS})
  endif()
  foreach(pair IN LISTS arg_STATE)
    list(APPEND flags --state ${pair})
  endforeach()
  if(arg_RECORDS)
    cmake_path(ABSOLUTE_PATH arg_RECORDS)
    list(APPEND inputs ${arg_RECORDS})
    list(APPEND flags --records ${arg_RECORDS})
  endif()
  if(arg_GRAPH OR arg_OPS)
    fusewright_add_plugin(${name}_plugin ${arg_GRAPH} ${arg_OPS})
    list(APPEND inputs ${name}_plugin)
    list(APPEND flags --plugin $<TARGET_FILE:${name}_plugin>)
  endif()

  add_custom_command(OUTPUT ${folder}/${name}.h ${folder}/lib${name}.a
    COMMAND fusewright::cli compile ${model} -o ${folder} --name ${name} ${flags}
    DEPENDS ${inputs} ${depfile}
    COMMENT "Compiling ${name} with Fusewright"
    VERBATIM)
  add_custom_target(${name}_generated DEPENDS ${folder}/${name}.h ${folder}/lib${name}.a)

  string(TOUPPER ${name} upper)
  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_generated)
  target_include_directories(${name} INTERFACE ${folder})
  target_link_libraries(${name} INTERFACE ${folder}/lib${name}.a -pthread m ${CMAKE_DL_LIBS})
  target_compile_definitions(${name} INTERFACE "${upper}_WEIGHTS=\"${folder}/${name}.weights\"")
  set_target_properties(${name} PROPERTIES FUSEWRIGHT_WEIGHTS ${folder}/${name}.weights)
endfunction()
