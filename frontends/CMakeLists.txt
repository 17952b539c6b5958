fusewright_layer(frontends USES generators LIBRARIES fusewright_protozero SOURCES
  npy.cpp tensor_file.cpp
  onnx/embedding_bag.cpp onnx/forks.cpp onnx/import.cpp onnx/importer.cpp
  onnx/known_values.cpp onnx/narrow_types.cpp onnx/node_order.cpp onnx/node_view.cpp
  onnx/merged_models.cpp onnx/old_opsets.cpp onnx/pattern.cpp onnx/proto.cpp onnx/refusals.cpp onnx/rules.cpp onnx/sequence.cpp
  onnx/tensor_proto.cpp
  onnx/rules/detection.cpp onnx/rules/random.cpp onnx/rules/resize.cpp onnx/rules/sequences.cpp
  onnx/rules/signal.cpp
  onnx/rules/attention.cpp onnx/rules/control.cpp onnx/rules/image.cpp onnx/rules/indexing.cpp
  onnx/rules/math.cpp onnx/rules/microsoft_decoders.cpp onnx/rules/microsoft_quantization.cpp
  onnx/rules/microsoft_transformers.cpp
  onnx/rules/quantization.cpp onnx/rules/recurrent.cpp onnx/rules/shape.cpp)

add_executable(fusewright_cli cli/bench.cpp cli/commands.cpp cli/explain.cpp cli/job.cpp cli/load.cpp cli/main.cpp cli/npz.cpp cli/op_table.cpp
  cli/shard_rules.cpp cli/tune.cpp cli/verify.cpp)
target_link_libraries(fusewright_cli PRIVATE fusewright fusewright_cli11 fusewright_json fusewright_minizip
                      ${CMAKE_DL_LIBS})
target_compile_definitions(fusewright_cli PRIVATE FUSEWRIGHT_VERSION="${PROJECT_VERSION}")
fusewright_unity_build(fusewright_cli)
set_target_properties(fusewright_cli PROPERTIES OUTPUT_NAME fusewright)
configure_file(cli/mpi_job.c ${FUSEWRIGHT_SUPPORT_DIR}/mpi_job.c COPYONLY)
add_executable(fusewright::cli ALIAS fusewright_cli)

if(FUSEWRIGHT_PYTHON)
  add_subdirectory(python)
endif()
