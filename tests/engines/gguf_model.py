"""Writes SmolLM2 as a GGUF file, once."""

import json
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from tests.support.server import ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def smollm2():
    path = ROOT / "out/engines/smollm2.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
        _convert(Path(folder), path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def _convert(folder, path):
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    writer.add_token_list(sorted(ids, key=ids.get))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, weights in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring pairs, and transformers the two halves of a head.
            weights = weights.unflatten(0, (-1, 2, half_head)).transpose(1, 2).flatten(0, 2)
        weights = weights.float() if weights.ndim == 1 else weights.half()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
