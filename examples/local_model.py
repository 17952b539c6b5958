"""Answers the prompt on standard input with a small language model that runs on this machine.

pip install torch transformers
fusewright shard rules torch.sum --proposer "python local_model.py" --timeout 600
"""

import sys

from transformers import pipeline

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

chat = pipeline("text-generation", model=MODEL)
reply = chat([{"role": "user", "content": sys.stdin.read()}], max_new_tokens=400, do_sample=False)
print(reply[0]["generated_text"][-1]["content"])
