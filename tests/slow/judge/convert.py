"""Writes a model as the GGUF file that llama.cpp loads. The argument is the file's path.

`judge.gguf` is SmolLM2-135M-Instruct, and `reranker.gguf` a MiniLM cross-encoder.

conda-forge's llama.cpp comes without the converter, which would also need PyTorch.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (it gives NumPy the bfloat16 of the weights)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file


def describe(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def add_llama(writer, folder, config):
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {added["content"] for added in tokenizer["added_tokens"]}
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[token in special] for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(folder / "model.safetensors").items():
        tensor = tensor.astype(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Transformers rotates a head's two halves, and llama.cpp its neighbouring pairs.
            halves = tensor.reshape(-1, 2, head // 2, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim == 2 else "F32"]
        renamed = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(renamed, gguf.quantize(tensor, kind), raw_dtype=kind)


def add_bert(writer, folder, config):
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_token_type_count(config["type_vocab_size"])
    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = [len(token) > 2 and token[0] + token[-1] == "[]" for token in tokens]
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_tokenizer_model("bert")
    # WordPiece marks a word's later pieces, and llama.cpp its first.
    pieces = (x[2:] if x.startswith("##") else f"▁{x}" for x in tokens)
    writer.add_token_list(
        [x[not is_special] for *x, is_special in zip(tokens, pieces, special, strict=True)]
    )
    writer.add_token_types([kinds[is_special] for is_special in special])
    writer.add_bos_token_id(vocabulary["[CLS]"])
    writer.add_eos_token_id(vocabulary["[SEP]"])
    writer.add_sep_token_id(vocabulary["[SEP]"])
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    head = {"pooler.dense": "cls", "classifier": "cls.output"}
    for name, tensor in load_file(folder / "model.safetensors").items():
        layer, _, part = name.removeprefix("bert.").rpartition(".")
        if renamed := head.get(layer) or names.get_name(layer):
            writer.add_tensor(f"{renamed}.{part}", tensor)


MODELS = {
    "judge": ("HuggingFaceTB/SmolLM2-135M-Instruct", "llama", add_llama),
    "reranker": ("cross-encoder/ms-marco-MiniLM-L6-v2", "bert", add_bert),
}


def convert(path):
    model, architecture, add_model = MODELS[path.stem]
    folder = Path(snapshot_download(model, allow_patterns=["*.json", "*.safetensors"]))
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(draft := path.with_suffix(".draft"), architecture)
    describe(writer, config)
    add_model(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(path)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
