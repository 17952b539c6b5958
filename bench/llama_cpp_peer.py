"""llama.cpp as a peer, on a GGUF file that is written here from a Llama checkpoint."""

import ctypes
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import transformers
from numpy.typing import NDArray

FORMATS = {"fp32": "F32", "int8": "Q8_0", "int4": "Q4_0"}
SILENCE = llama_cpp.llama_log_callback(lambda *_: None)


def write_gguf(name: str, precision: str, path: Path) -> Path:
    """Every matrix gets the format, the tied embedding too. The file has no tokenizer."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        if "q_proj" in key or "k_proj" in key:
            # llama.cpp rotates neighbours, where the checkpoint rotates the halves of a head.
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType[FORMATS[precision] if values.ndim == 2 else "F32"]
        stored = gguf.quants.quantize(values, kind)
        writer.add_tensor(names.get_name(key, (".weight",)), stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


class LlamaCpp:
    """Its cache is in f32, like the others'. Like them, it gives the logits of every token."""

    def __init__(self, path: Path, threads: int, room: int, longest: int, flash: bool) -> None:
        llama_cpp.llama_log_set(SILENCE, ctypes.c_void_p())
        llama_cpp.llama_backend_init()
        self.model = llama_cpp.llama_model_load_from_file(
            bytes(path), llama_cpp.llama_model_default_params()
        )
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = room, longest, longest
        options.n_threads = options.n_threads_batch = threads
        options.type_k = options.type_v = llama_cpp.GGML_TYPE_F32
        options.flash_attn_type = int(flash)
        self.context = llama_cpp.llama_init_from_model(self.model, options)
        self.batch = llama_cpp.llama_batch_init(longest, 0, 1)
        for i in range(longest):
            self.batch.n_seq_id[i], self.batch.seq_id[i][0], self.batch.logits[i] = 1, 0, True
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(
            llama_cpp.llama_model_get_vocab(self.model)
        )

    def __call__(self, cached: int, ids: NDArray[np.int64]) -> NDArray[Any]:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.context), 0, cached, -1)
        self.batch.n_tokens = ids.size
        for i, token in enumerate(ids[0].tolist()):
            self.batch.token[i], self.batch.pos[i] = token, cached + i
        if llama_cpp.llama_decode(self.context, self.batch) != 0:
            raise RuntimeError("llama_decode failed")
        logits = llama_cpp.llama_get_logits(self.context)
        return np.ctypeslib.as_array(logits, (ids.size, self.vocabulary))

    def __del__(self) -> None:
        llama_cpp.llama_batch_free(self.batch)
        llama_cpp.llama_free(self.context)
        llama_cpp.llama_model_free(self.model)
