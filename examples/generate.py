"""Continue a text, greedily, with a decoder from ONNX Runtime GenAI's builder.

python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -e cpu
    -p int4 -o smol
python generate.py smol "The capital of France is"
"""

import sys

import fusewright
import numpy as np
from tokenizers import Tokenizer

folder, prompt = sys.argv[1:]
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
tokens = tokenizer.encode(prompt).ids

model = fusewright.compile(f"{folder}/model.onnx", state={"past_key_values.*": "present.*"})
context = model.context()
for _ in range(20):
    logits = context(
        input_ids=np.array([tokens[context.length :]]),
        attention_mask=np.ones((1, len(tokens)), np.int64),
    )
    tokens.append(int(logits[0, -1].argmax()))
print(tokenizer.decode(tokens))
