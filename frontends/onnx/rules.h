#pragma once

#include <functional>
#include <map>
#include <string>

#include <fusewright/frontends/onnx/node_view.h>

namespace fusewright::onnx {

using Rule = std::function<Values(NodeView&)>;
/// By op type, as `Relu` or `domain::Name`.
using Rules = std::map<std::string, Rule>;

/// One for each registered op that names its ONNX twin, and all those below.
Rules import_rules();

// For the ops that ONNX spells differently from ours, or that are composed of ours.
Rules shape_rules();
Rules indexing_rules();
Rules math_rules();
Rules image_rules();
Rules attention_rules();
Rules quantization_rules();
Rules control_rules();
Rules recurrent_rules();
Rules resize_rules();
Rules detection_rules();
Rules signal_rules();
Rules random_rules();
Rules sequence_rules();
// For the domain com.microsoft, which ONNX Runtime's quantizers and its optimizer write.
Rules microsoft_decoder_rules();
Rules microsoft_quantization_rules();
Rules microsoft_transformer_rules();

}  // namespace fusewright::onnx
