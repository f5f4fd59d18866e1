"""Hold checkpoints from the Hugging Face Hub against their own library, to 1e-3.

python tools/check_checkpoints.py [NAME...]

It downloads them, and needs `transformers`, and for some `sentence-transformers` or `timm`.
A text model is given sentences, so its tokenizer is checked too. A picture model is given the
library's own pixels; "from a file" is the difference when each side resizes the picture itself.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

import nntrain
from nntrain.api.model import learner_of
from nntrain.interop.hub.folder import folder_of, read_json

NAMES = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google/vit-base-patch16-224",
    "timm/resnet18.a1_in1k",
    "microsoft/resnet-50",
)
TEXTS = [
    "The capital of France is",
    "A café in Zürich sells 12 kinds of bread, and I like them all.",
]
TOLERANCE = 1e-3


def difference(ours, theirs):
    return float(np.abs(ours.reshape(theirs.shape) - np.asarray(theirs)).max())


def sentences(name, folder):
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(str(folder)).encode(TEXTS)
    return difference(nntrain.Model(name).predict(TEXTS), expected), ""


def text(name, folder, peer):
    model, tokenizer = nntrain.import_model(name, input_shape=32), transformers.AutoTokenizer
    tokenizer, errors = tokenizer.from_pretrained(folder), []
    for sentence, y in zip(TEXTS, model.predict(TEXTS)):
        expected = peer(tokenizer(sentence, return_tensors="pt").input_ids)[0][0]
        errors.append(difference(y[0, : len(expected) if expected.ndim > 1 else 1], expected))
    if not peer.can_generate():
        return max(errors), ""
    same = all(generates_alike(model, peer, tokenizer, x) for x in [*TEXTS, " ".join(TEXTS * 3)])
    return max(errors) if same else np.inf, f"{'the same' if same else 'other'} greedy tokens"


def generates_alike(model, peer, tokenizer, prompt, count=40):
    """Whether the tokens are the library's, but for one that ends the text, and the text too."""
    given = tokenizer(prompt, return_tensors="pt")
    whole = peer.generate(**given, max_new_tokens=count, do_sample=False)[0].tolist()
    tokens = given.input_ids[0].tolist()
    expected = [token for token in whole[len(tokens) :] if token != tokenizer.eos_token_id]
    found = model.generate(tokens, max_tokens=count), model.generate(prompt, max_tokens=count)
    return found == (expected, tokenizer.decode(expected))


def picture(name, peer, transform):
    model, image = nntrain.Model(name), Image.fromarray(load_sample_image("china.jpg"))
    x = transform(image)
    expected, raw = peer(x), learner_of(model).preprocessing.input_coding(0).scaling.undo(x.numpy())
    from_file = difference(model.predict(image), expected)
    return difference(model.predict(raw), expected), f"from a file {from_file:.2g}"


def check(name):
    folder = folder_of(Path(name))
    config = read_json(folder / "config.json")
    if (folder / "modules.json").exists():
        return sentences(name, folder)
    if "architecture" in config:
        import timm

        peer = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(peer))
        return picture(name, peer, lambda image: transform(image)[None])
    cls = getattr(transformers, config["architectures"][0])
    peer = cls.from_pretrained(folder, dtype=torch.float32).eval()
    if peer.main_input_name == "input_ids":
        return text(name, folder, peer)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return picture(
        name, lambda x: peer(x)[0], lambda image: processor(image, return_tensors="pt").pixel_values
    )


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    errors = []
    for name in sys.argv[1:] or NAMES:
        with torch.no_grad():
            error, remark = check(f"hf:{name}")
        errors.append(error)
        print(f"{name:45} {error:.1e}  {remark}", flush=True)
    sys.exit(0 if all(error <= TOLERANCE for error in errors) else 1)
