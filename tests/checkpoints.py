"""Tiny random checkpoints, which `transformers` makes."""

import numpy as np
import torch
import transformers

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
VIT = {**SMALL, "intermediate_size": 24, "image_size": 8, "patch_size": 4}
TEXT = {**SMALL, "intermediate_size": 24, "vocab_size": 40, "max_position_embeddings": 12}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 10, "rope_theta": 3.0}
CONFIGS = {
    "Bert": TEXT,
    "Roberta": TEXT | {"type_vocab_size": 1},
    "XLMRoberta": TEXT,
    "DistilBert": {"dim": 16, "n_layers": 2, "n_heads": 4, "hidden_dim": 24, "vocab_size": 40},
    "GPT2": {"n_embd": 16, "n_layer": 2, "n_head": 4, "vocab_size": 40, "n_positions": 12},
    "Llama": TEXT | {"num_key_value_heads": 2},
    "ViT": VIT,
    "ResNet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [2, 1]},
}
IDS = np.random.default_rng(0).integers(4, 40, (3, 7))
PIXELS = np.random.default_rng(0).normal(size=(3, 3, 8, 8)).astype(np.float32)


def make(name, folder="checkpoint", save=(), **options):
    """Save a model of this class with random weights, biases and statistics."""
    family = next(family for family in CONFIGS if name.startswith(family))
    torch.manual_seed(0)
    cls = getattr(transformers, name)
    peer = cls(cls.config_class(**CONFIGS[family] | options)).eval()
    with torch.no_grad():
        for key, x in peer.state_dict().items():
            if x.is_floating_point():
                x.uniform_(0.5, 1.5) if "running_var" in key else x.add_(0.2 * torch.randn_like(x))
    peer.save_pretrained(folder, **dict(save))
    return peer


def inputs_of(peer):
    return PIXELS if peer.main_input_name == "pixel_values" else IDS


def theirs(peer, x, **more):
    with torch.no_grad():
        return peer(torch.tensor(x), **more)[0].numpy()


def assert_close(found, expected):
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=2e-4, rtol=1e-4)
