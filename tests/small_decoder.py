"""A decoder of one layer, with the ports and the ops that ONNX Runtime GenAI's builder writes."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

TEXT = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
g (int64[batch_size, sequence_length] input_ids,
   int64[batch_size, total_sequence_length] attention_mask,
   float[batch_size, 2, past_sequence_length, kv_cache_dim] "past_key_values.key",
   float[batch_size, 2, past_sequence_length, kv_cache_dim] "past_key_values.value")
=> (float[batch_size, sequence_length, 50] logits, float[?, ?, ?, ?] "present.key",
    float[?, ?, ?, ?] "present.value") <int64[1] one = {1}, int64 second = {1}> {
    lengths = ReduceSum(attention_mask, one)
    ends = Sub(lengths, one)
    last = Cast<to = 6>(ends)
    shape = Shape(attention_mask)
    extent = Gather(shape, second)
    total = Cast<to = 6>(extent)
    packed = Gather(table, input_ids)
    attended, "present.key", "present.value" =
        com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>(
            packed, , , "past_key_values.key", "past_key_values.value", last, total, cos, sin)
    logits = MatMul(attended, head)
}"""
WEIGHTS = {"table": (50, 128), "cos": (100, 8), "sin": (100, 8), "head": (64, 50)}


def save_decoder(path):
    model, random = onnx.parser.parse_model(TEXT), np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        values = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


def continuation(model, prompt, count):
    """ONNX Runtime's greedy tokens, each from the whole sequence so far."""
    session, tokens = onnxruntime.InferenceSession(model), list(prompt)
    empty = np.zeros((1, 2, 0, 16), np.float32)
    for _ in range(count):
        feed = {"input_ids": np.int64([tokens]), "attention_mask": np.int64([[1] * len(tokens)])}
        feed |= {"past_key_values.key": empty, "past_key_values.value": empty}
        tokens.append(int(session.run(["logits"], feed)[0][0, -1].argmax()))
    return tokens[len(prompt) :]
