fusewright_layer(frontends USES generators LIBRARIES fusewright_protozero SOURCES
  npy.cpp tensor_file.cpp
  onnx/import.cpp onnx/node_view.cpp onnx/proto.cpp onnx/rules.cpp onnx/tensor_proto.cpp)

add_executable(fusewright_cli cli/commands.cpp cli/load.cpp cli/main.cpp cli/verify.cpp)
target_link_libraries(fusewright_cli PRIVATE fusewright fusewright_cli11 fusewright_json ${CMAKE_DL_LIBS})
target_compile_definitions(fusewright_cli PRIVATE FUSEWRIGHT_VERSION="${PROJECT_VERSION}")
set_target_properties(fusewright_cli PROPERTIES OUTPUT_NAME fusewright)
