"""Language models and their adapters against `transformers` and PEFT, on tiny checkpoints."""

import json
from pathlib import Path

import numpy as np
import peft
import pytest
import tokenizers
import torch
import transformers

from nntrain import ConfigError, FormatError, Model, Notice, Session, import_model
from nntrain.api.model import learner_of
from nntrain.cli import main

from checkpoints import IDS, assert_close, make, theirs

LONG = {"GPT2LMHeadModel": {"n_positions": 64}, "LlamaForCausalLM": {"max_position_embeddings": 64}}
TARGETS = {
    "GPT2LMHeadModel": ["c_attn"],
    "LlamaForCausalLM": ["q_proj", "v_proj"],
    "LlamaModel": ["down_proj"],
    "DistilBertModel": ["q_lin", "lin2"],
}
PAIRS = {"the food was": "great", "the staff was": "fine but dull", "the view": "was poor"}
TUNING = """
[Model]
loss = cross_tokens | lora = *_proj, lm_head | frozen_type = bfloat16 | epochs = 60 | batch_size = 3
[Optimizer]
type = adam | learning_rate = 0.01
[train_set]
type = text | path = pairs.jsonl | template = template.txt
[base]
backbone = checkpoint | input_shape = 10
"""


def with_peft(name, **options):
    """Save a random adapter for a random checkpoint."""
    make(name)
    base = getattr(transformers, name).from_pretrained("checkpoint")
    settings = {"target_modules": TARGETS[name], "fan_in_fan_out": "GPT2" in name} | options
    peer = peft.get_peft_model(base, peft.LoraConfig(r=3, init_lora_weights=False, **settings))
    peer.save_pretrained("adapter")
    return peer.eval()


def add_tokenizer():
    words = "<s> ? </s> the was but food staff view great fine poor dull Q A"
    vocabulary = {word: number for number, word in enumerate(words.split())}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    tokenizer.save("checkpoint/tokenizer.json")


@pytest.mark.parametrize("name", LONG)
@pytest.mark.parametrize("length", [1, 35])
def test_greedy_tokens_are_those_of_transformers(name, length):
    peer = make(name, eos_token_id=None, **LONG[name])
    prompt = np.random.default_rng(0).integers(4, 40, length).tolist()
    expected = peer.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)
    assert Model("checkpoint").generate(prompt, max_tokens=20) == expected[0, length:].tolist()


def test_an_encoder_cannot_generate():
    make("BertForMaskedLM")
    with pytest.raises(ConfigError, match="cannot generate"):
        Model("checkpoint").generate([5])


@pytest.mark.parametrize("name", TARGETS)
def test_adapters_go_to_and_from_peft(name):
    first = TARGETS[name][0]
    peer = with_peft(name, use_rslora=True, alpha_pattern={first: 5}, rank_pattern={first: 2})
    expected = theirs(peer, IDS)
    assert_close(import_model("adapter", input_shape=7).predict(IDS), expected)
    model = import_model("checkpoint", input_shape=7)
    model.load("adapter")
    assert_close(model.predict(IDS), expected)

    model.save("ours", "peft")
    base = getattr(transformers, name).from_pretrained("checkpoint")
    assert_close(theirs(peft.PeftModel.from_pretrained(base, "ours"), IDS), expected)
    model.save("merged", "transformers")
    assert_close(theirs(getattr(transformers, name).from_pretrained("merged"), IDS), expected)
    model.save("merged.safetensors", merge=True)
    assert not any("lora" in key for key in Model("merged.safetensors").weights())
    assert_close(Model("merged.safetensors").predict(IDS), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"use_dora": True}, "use_dora"), ({"modules_to_save": ["lm_head"]}, "holds .*lm_head")],
)
def test_an_adapter_that_is_more_than_lora_is_refused(options, message):
    with_peft("LlamaForCausalLM", **options)
    with pytest.raises(FormatError, match=message):
        Model("adapter")


@pytest.mark.parametrize("frozen_type", ["float32", "float16", "bfloat16"])
def test_training_gives_peft_s_losses(frozen_type):
    peer, labels = with_peft("LlamaForCausalLM"), np.where(np.arange(7) < 3, -100, IDS)
    for name, x in peer.named_parameters():
        if x.ndim == 2 and "lora" not in name:
            x.data = x.data.to(getattr(torch, frozen_type)).float()
    overrides = [f"Model.frozen_type={frozen_type}", "Optimizer.learning_rate=0.01"]
    model = import_model("adapter", loss="cross", input_shape=6, batch_size=3, overrides=overrides)
    session, optimizer = Session(model, True), torch.optim.Adam(peer.parameters(), 0.01, eps=1e-7)
    for _ in range(4):
        loss = peer(torch.tensor(IDS), labels=torch.tensor(labels)).loss
        assert session.step(IDS[:, :-1], labels[:, 1:]) == pytest.approx(loss.item(), rel=1e-4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    store = learner_of(model).engine.store
    assert store.memory("lm_head.weight").itemsize == (4 if frozen_type == "float32" else 2)


def test_an_adapter_for_changed_weights_does_not_name_the_checkpoint():
    make("LlamaForCausalLM")
    model = import_model("checkpoint", overrides=["Model.lora=q_proj"])
    model.set_weights({"lm_head.weight": model.weights()["lm_head.weight"] + 0.001})
    with pytest.raises(FormatError, match=r"lm_head\.weight is not this checkpoint's"):
        model.save("adapter", "peft", template="checkpoint")
    with pytest.warns(Notice, match="only nntrain can load this adapter"):
        model.save("adapter", "peft")
    with pytest.raises(FormatError, match="names no base model"):
        Model("adapter")


def test_a_head_without_weights_is_not_frozen_silently():
    make("BertModel")
    with pytest.warns(Notice, match="lora freezes it"):
        import_model("checkpoint", output_size=2, overrides=["Model.lora=query"])


def test_from_prompts_and_answers_to_a_model_that_answers(capsys):
    make("LlamaForCausalLM")
    add_tokenizer()
    lines = (json.dumps({"prompt": prompt, "answer": answer}) for prompt, answer in PAIRS.items())
    Path("pairs.jsonl").write_text("\n".join(lines))
    Path("template.txt").write_text("Q {prompt} A")
    Path("tuning.ini").write_text(TUNING)
    assert main(["train", "tuning.ini", "--output", "run"]) == 0
    for format in ("peft", "transformers"):
        assert main(["convert", "run", format, "--format", format]) == 0
    for source in (["run"], ["peft"], ["transformers"], ["checkpoint", "--load", "peft"]):
        capsys.readouterr()
        assert main(["generate", *source, "the staff was"]) == 0
        assert capsys.readouterr().out == " fine but dull\n"
    Path("texts.csv").write_text("text\nthe food\n")
    assert main(["predict", "run", "texts.csv", "--output", "logits.npy"]) == 0
    assert_close(np.load("logits.npy"), Model("run").predict(["the food"]))
