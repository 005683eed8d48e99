"""Generate text with smollm2.jixp and Hugging Face's weights."""

import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import smollm2
from common import pretrained

REPO = "HuggingFaceTB/SmolLM2-135M"


def load(repo: str = REPO) -> Any:
    tensors = pretrained.weights(
        repo,
        model_type="llama",
        num_hidden_layers=smollm2.DIMS["layers"],
        num_attention_heads=smollm2.DIMS["heads"],
        hidden_act="silu",
        rms_norm_eps=1e-5,
        rope_theta=100_000,
        rope_type="default",
        rope_scaling=None,
        attention_bias=False,
        mlp_bias=False,
        tie_word_embeddings=True,
    )
    return smollm2.import_smollm2(tensors)


if __name__ == "__main__":
    pretrained.main(REPO, load, smollm2.decode_smollm2, smollm2.init_smollm2_cache, context=8192)
