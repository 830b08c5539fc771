"""DistilBERT for sentiment (SST-2), and a file of sentences to run it on."""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Sentiment(nn.Module):
    """Token ids and an attention mask to logits."""

    def __init__(self) -> None:
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(NAME)
        self.network = AutoModelForSequenceClassification.from_pretrained(NAME)
        self.embedding = self.network.get_input_embeddings()
        self.eval()

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.network(ids, attention_mask=mask).logits

    def encode(self, sentences: list[str]) -> tuple[Tensor, Tensor]:
        batch = self.tokenizer(sentences, padding=True, return_tensors="pt")
        return batch["input_ids"], batch["attention_mask"]

    def between(self, ids: Tensor) -> Callable[[Tensor], Tensor]:
        """The model on words alone, set between the special tokens of the sentence ``ids``."""

        def forward(words: Tensor) -> Tensor:
            ends = ids.expand(len(words), -1)
            return self(torch.cat([ends[:, :1], words, ends[:, -1:]], dim=1))

        return forward


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sentences", type=Path, help="one to a line; a tab ends it")
    parser.add_argument("--count", type=int, help="use the first so many")
    parser.add_argument("--tuning", action="store_true", help="other networks and sentences")


def sentences(args: argparse.Namespace) -> dict[int, str]:
    """By line number. Every fourth is for tuning, and the others are for reporting."""
    lines = enumerate(args.sentences.read_text().splitlines())
    own = [(i, line.split("\t")[0]) for i, line in lines if (i % 4 == 0) == args.tuning]
    return dict(own[: args.count])
