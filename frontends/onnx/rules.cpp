#include <fusewright/frontends/onnx/rules.h>

namespace fusewright::onnx {

Rules import_rules() {
  Rules rules;
  for (const auto table :
       {shape_rules, indexing_rules, math_rules, image_rules, attention_rules, quantization_rules,
        control_rules, recurrent_rules, resize_rules, detection_rules, signal_rules, random_rules,
        sequence_rules, microsoft_decoder_rules, microsoft_quantization_rules,
        microsoft_transformer_rules}) {
    rules.merge(table());
  }
  for (const OpDef* op : registered_ops()) {
    if (op->onnx.empty()) continue;
    const Rule direct = [op](NodeView& n) { return n.graph().apply(*op, n.operands(), n.attrs()); };
    require(rules.emplace(op->onnx, direct).second, "op {:?} claims ONNX's {}, which is taken",
            op->name, op->onnx);
  }
  return rules;
}

}  // namespace fusewright::onnx
