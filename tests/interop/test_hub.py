"""Checkpoints against `transformers`, which makes tiny random ones."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import nntrain
from nntrain import FormatError, Model, Notice, import_model
from nntrain.cli import main
from nntrain.formats.model_file import read_metadata

from checkpoints import IDS, LLAMA3, PIXELS, assert_close, inputs_of, make, theirs
from support import ROOT


def ours(x, folder="checkpoint"):
    return import_model(folder, input_shape=x.shape[1:]).predict(x)


def edit_config(**changes):
    path = Path("checkpoint/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def add_tokenizer():
    words = "the was but food staff room view music coffee great lovely fine awful poor dull"
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words.split()]
    tokenizer = transformers.BertTokenizer({token: n for n, token in enumerate(tokens)})
    tokenizer.save_pretrained("checkpoint")
    return tokenizer


ENCODER_HEADS = ("Model", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification")
CASES = [
    *(
        (family + head, {})
        for family in ("Bert", "Roberta", "DistilBert")
        for head in ENCODER_HEADS
    ),
    ("XLMRobertaForMaskedLM", {}),
    ("GPT2Model", {"n_inner": 20, "scale_attn_weights": False}),
    ("GPT2LMHeadModel", {}),
    ("LlamaModel", {"head_dim": 6, "attention_bias": True, "mlp_bias": True}),
    ("LlamaForCausalLM", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    ("LlamaForCausalLM", {"tie_word_embeddings": True, "rope_parameters": LLAMA3}),
    ("ViTModel", {"qkv_bias": False}),
    ("ViTForImageClassification", {}),
    ("ResNetModel", {"layer_type": "basic", "downsample_in_first_stage": True}),
    ("ResNetForImageClassification", {"layer_type": "basic"}),
    ("ResNetForImageClassification", {"downsample_in_bottleneck": True}),
]


@pytest.mark.filterwarnings("error::nntrain.Notice")
@pytest.mark.parametrize(("name", "options"), CASES)
def test_a_checkpoint_gives_its_library_s_outputs_and_is_saved_back(name, options):
    peer = make(name, **options)
    x = inputs_of(peer)
    model = import_model("checkpoint", input_shape=x.shape[1:], batch_size=2)
    assert_close(model.predict(x), theirs(peer, x))
    model.set_weights({key: w * 0.9 for key, w in model.weights().items()})
    model.save("tuned", "transformers")
    tuned, report = type(peer).from_pretrained("tuned", output_loading_info=True)
    assert not any(report.values())
    assert_close(model.predict(x), theirs(tuned.eval(), x))


@pytest.mark.parametrize("name", ["BertForSequenceClassification", "RobertaForTokenClassification"])
def test_padding_is_masked(name):
    peer, ids = make(name), IDS.copy()
    ids[0, 4:] = ids[1, 2:] = peer.config.pad_token_id
    mask = ids != peer.config.pad_token_id
    expected = theirs(peer, ids, attention_mask=torch.tensor(mask))
    real = mask if expected.ndim == 3 else slice(None)
    assert_close(ours(ids).reshape(expected.shape)[real], expected[real])


def test_a_step_on_a_tied_language_model_is_pytorch_s():
    peer, labels = make("LlamaForCausalLM", tie_word_embeddings=True), np.roll(IDS, -1, 1)
    settings = ["Optimizer.type=sgd", "Optimizer.learning_rate=0.01"]
    model = import_model(
        "checkpoint", loss="cross", batch_size=3, input_shape=7, overrides=settings
    )
    model.set_dataset((IDS, labels))
    model.run()
    logits = peer(torch.tensor(IDS)).logits.transpose(1, 2)
    torch.nn.functional.cross_entropy(logits, torch.tensor(labels)).backward()
    torch.optim.SGD(peer.parameters(), 0.01).step()
    assert_close(model.predict(IDS), theirs(peer, IDS))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shards_in_half_precision(dtype):
    peer = make("LlamaForCausalLM", "whole")
    for weight in peer.parameters():  # Unlike `to`, this leaves the rotary frequencies exact.
        weight.data = weight.data.to(dtype)
    peer.save_pretrained("checkpoint", max_shard_size="3KB")
    assert len(list(Path("checkpoint").glob("*.safetensors"))) > 1
    assert_close(ours(IDS), theirs(peer.float(), IDS))


def test_opening_holds_no_second_copy_of_the_weights():
    make("LlamaModel", hidden_size=256, intermediate_size=2048, num_hidden_layers=4)
    size = Path("checkpoint/model.safetensors").stat().st_size
    Model("checkpoint")  # It imports the modules.
    tracemalloc.start()
    try:
        Model("checkpoint")
        assert tracemalloc.get_traced_memory()[1] < 1.4 * size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("mode", ["mean_tokens", "cls_token", "max_tokens"])
def test_sentence_embeddings_from_text(mode):
    peer, texts = make("BertModel"), ["the food was great", "dull"]
    batch = add_tokenizer()(texts, padding=True, return_tensors="np")
    modules = [
        {"path": f"{n}_{x}", "type": f"models.{x}"} for n, x in [(1, "Pooling"), (2, "Normalize")]
    ]
    Path("checkpoint/modules.json").write_text(json.dumps(modules))
    Path("checkpoint/1_Pooling").mkdir()
    Path("checkpoint/1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
    states = theirs(peer, batch["input_ids"], attention_mask=torch.tensor(batch["attention_mask"]))
    pool = {"mean": np.mean, "cls": lambda x, axis: x[0], "max": np.max}[mode.partition("_")[0]]
    pooled = np.array([pool(x[mask > 0], 0) for x, mask in zip(states, batch["attention_mask"])])
    expected = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
    assert_close(Model("checkpoint").predict(texts), expected)


def test_a_vocab_txt_serves_in_place_of_a_tokenizer_json():
    peer, texts = make("BertForSequenceClassification"), ["The CAFÉ was great, [MASK]!"]
    tokenizer = add_tokenizer()
    Path("checkpoint/tokenizer.json").unlink()
    Path("checkpoint/vocab.txt").write_text(
        "\n".join(sorted(tokenizer.vocab, key=tokenizer.vocab.get))
    )
    assert_close(Model("checkpoint").predict(texts), theirs(peer, tokenizer(texts)["input_ids"]))


def test_picture_settings_and_class_names_come_along(capsys):
    from PIL import Image

    peer = make("ViTForImageClassification", id2label={0: "cat", 1: "dog", 2: "eel"})
    settings = {"size": 8, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2] * 3, "resample": 3}
    Path("checkpoint/preprocessor_config.json").write_text(json.dumps(settings))
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype="u1"))
    picture.save("a.png")
    processor = transformers.ViTImageProcessorPil.from_pretrained("checkpoint")
    expected = theirs(peer, processor(picture, return_tensors="np")["pixel_values"])
    assert_close(Model("checkpoint").predict("a.png"), expected)
    assert main(["predict", "checkpoint", "a.png"]) == 0
    assert f"a.png,{peer.config.id2label[expected.argmax()]}," in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, "architecture 'mamba' is unknown; nntrain has bert, "),
        ({"architectures": ["BertForMultipleChoice"]}, "class BertForMultipleChoice .* not supp"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type = relative_key"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "code of its own, which is never run"),
        ({"quantization_config": {"bits": 4}}, "its weights are quantized"),
        ({"hidden_act": "laplace"}, "activation cannot be 'laplace'"),
        ({"hidden_size": None}, "no key 'hidden_size'"),
        ({"num_hidden_layers": 3}, "it lacks bert.encoder.layer.2"),
        ({"intermediate_size": 20}, "16:24 in the file, but 16:20 by the configuration"),
    ],
)
def test_what_is_unknown_is_named(change, message):
    make("BertModel")
    edit_config(**change)
    with pytest.raises(nntrain.Error, match=message):
        Model("checkpoint")


def test_unused_tensors_broken_files_and_pickles_are_named():
    make("BertModel")
    edit_config(num_hidden_layers=1)
    with pytest.warns(Notice, match="no layer uses encoder.layer.1"):
        Model("checkpoint")
    weights = Path("checkpoint/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(FormatError, match="cut short"):
        Model("checkpoint")
    weights.rename("checkpoint/pytorch_model.bin")
    with pytest.raises(FormatError, match="pickle"):
        Model("checkpoint")


def test_a_checkpoint_may_bring_an_architecture_of_its_own():
    Path("checkpoint").mkdir()
    Path("checkpoint/config.json").write_text('{"model_type": "mine", "sizes": {"out": 2}}')
    Path("checkpoint/architecture.ini").write_text(
        "[_weights]\nout.* = Head.*\n[x]\ntype = input | input_shape = 3\n"
        "[out]\ntype = fully_connected | unit = ${config:sizes_out} | disable_bias = true"
    )
    w = np.arange(6, dtype=np.float32).reshape(2, 3)
    save_file({"Head.weight": w}, "checkpoint/model.safetensors")
    assert_close(Model("checkpoint").predict([1, 2, 3]), w @ [1, 2, 3])


def test_a_picture_is_cropped_as_transformers_does_it():
    from PIL import Image

    peer = make("ResNetForImageClassification")
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 14})
    processor.save_pretrained("checkpoint")
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 46, 3), dtype="u1"))
    expected = theirs(peer, processor(picture, return_tensors="np")["pixel_values"])
    assert_close(Model("checkpoint").predict(picture), expected)


def test_output_size_gives_a_new_classifier():
    make("ResNetForImageClassification")
    model = import_model("checkpoint", output_size=5, input_shape="3:8:8", freeze="stages")
    model.set_dataset((PIXELS, [0, 4, 2]))
    model.run()
    model.save("tuned", "transformers")
    tuned = transformers.AutoModelForImageClassification.from_pretrained("tuned")
    assert_close(model.predict(PIXELS), theirs(tuned, PIXELS))
    before, after = (load_file(f"{x}/model.safetensors") for x in ("checkpoint", "tuned"))
    assert all((after[key] == before[key]).all() for key in after if "stages" in key)


def test_a_backbone_alone_is_the_checkpoint_and_another_head_is_not_saved_as_one():
    peer = make("GPT2LMHeadModel")
    text = "[base]\nbackbone = checkpoint\ninput_shape = 7\n"
    alone, extended = Model(text.encode()), Model(f"{text}[top]\ntype = abs".encode())
    alone.compile()
    extended.compile()
    assert_close(alone.predict(IDS), theirs(peer, IDS))
    with pytest.raises(FormatError, match="none of its classes has the model's layers"):
        extended.save("tuned", "transformers")
    with pytest.raises(FormatError, match="exists, and is no checkpoint"):
        alone.save(".", "transformers")
    Path("checkpoint").rename("moved")
    with pytest.raises(FormatError, match=r"no checkpoint at .*checkpoint; name"):
        alone.save("tuned", "transformers")
    alone.save("tuned", "transformers", template="moved")
    assert_close(import_model("tuned", input_shape=7).predict(IDS), theirs(peer, IDS))


def test_a_downloaded_checkpoint_is_remembered_by_its_name_and_revision():
    make("BertModel")
    snapshots = Path("models--owner--name/snapshots").absolute()
    snapshots.mkdir(parents=True)
    Model(Path("checkpoint").rename(snapshots / "abc")).save("m.safetensors")
    assert read_metadata(Path("m.safetensors"))["checkpoint"] == "hf:owner/name@abc"


def test_a_name_opens_offline_from_the_cache(monkeypatch):
    peer, commit, cached = make("BertModel"), "a" * 40, Path("cache/models--owner--name")
    for part in ("snapshots", "refs"):
        (cached / part).mkdir(parents=True)
    Path("checkpoint").rename(cached / "snapshots" / commit)
    (cached / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cached.parent.absolute()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ("hf:owner/name", f"hf:owner/name@{commit}"):
        assert_close(import_model(name, input_shape=7).predict(IDS), theirs(peer, IDS))
    with pytest.raises(FormatError, match="hf:owner/other: cannot download it"):
        import_model("hf:owner/other")


@pytest.mark.parametrize("suffix", ["safetensors", "ini", "onnx"])
def test_a_checkpoint_is_converted_like_any_model(suffix):
    peer = make("LlamaForCausalLM", tie_word_embeddings=True)
    assert main(["convert", "checkpoint", f"m.{suffix}", "--input-shape", "7"]) == 0
    model = Model(f"m.{suffix}")
    if suffix == "ini":
        model.compile()
    assert_close(model.predict(IDS), theirs(peer, IDS))


@pytest.mark.parametrize("name", ["BertModel", "DistilBertForMaskedLM"])
def test_new_tunes_a_text_classifier_that_transformers_loads(name):
    make(name)
    add_tokenizer()
    assert main(["new", str(ROOT / "models/data/reviews.csv"), "--backbone", "checkpoint"]) == 0
    assert main(["train", "reviews.ini", "--set", "Model.epochs=1", "--save", "m.safetensors"]) == 0
    assert main(["convert", "m.safetensors", "tuned", "--format", "transformers"]) == 0
    text = "the food was great but the view was dull"
    scores = transformers.pipeline("text-classification", "tuned")(text, top_k=None)
    expected = [score["score"] for score in sorted(scores, key=lambda score: score["label"])]
    assert {score["label"] for score in scores} == {"bad", "good"}
    assert_close(Model("m.safetensors").predict([text]), np.array(expected))


def test_new_puts_a_head_on_a_picture_model(capsys):
    from PIL import Image

    make("ResNetForImageClassification")
    settings = {"size": 8, "crop_pct": 0.875, "image_mean": 0.4, "image_std": 0.2}
    Path("checkpoint/preprocessor_config.json").write_text(json.dumps(settings))
    for color in ("red", "blue"):
        Path("photos", color).mkdir(parents=True)
        for size in range(10, 16):
            Image.new("RGB", (size, 12), color).save(f"photos/{color}/{size}.png")
    assert main(["new", "photos", "--backbone", "checkpoint"]) == 0
    assert main(["train", "photos.ini", "--json", "--no-save"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["valid_accuracy"] == 1
    assert main(["new", str(ROOT / "models/data/reviews.csv"), "--backbone", "checkpoint"]) == 2
    assert "checkpoint reads pictures, but" in capsys.readouterr().err
