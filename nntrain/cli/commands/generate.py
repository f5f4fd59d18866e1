"""Continue a text with a language model, and print the continuation as it comes.

It takes the most likely token each time, unless there is a temperature. Then `--set Model.seed=N`
gives another text.

  nntrain generate hf:distilbert/distilgpt2 "The capital of France is"
  nntrain generate runs/answers-1 "Where is my order?" --max-tokens 200 --temperature 0.7
"""

import argparse

from nntrain.api.generating import MAX_TOKENS
from nntrain.cli.options import add_model_arguments, check_trained, open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("prompt", metavar="PROMPT", help="the text to continue, or to answer")
    parser.add_argument(
        "--max-tokens",
        type=int,
        default=MAX_TOKENS,
        metavar="N",
        help="stop after so many, unless the text ends before; by default %(default)s",
    )
    parser.add_argument(
        "--temperature",
        type=float,
        default=0.0,
        metavar="T",
        help="draw each token at random, from the softmax of the logits over T",
    )


def run(options: argparse.Namespace) -> None:
    check_trained(model := open_model(options), refuse=True)
    model.generate(
        options.prompt,
        max_tokens=options.max_tokens,
        temperature=options.temperature,
        on_text=lambda text: print(text, end="", flush=True),
    )
    print()
