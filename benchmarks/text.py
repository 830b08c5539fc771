"""DistilBERT for sentiment (SST-2), and model-written review sentences to run it on."""

from pathlib import Path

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


def sentences(tuning: bool = False) -> list[str]:
    """The first 20 are for tuning, and the others for reporting."""
    lines = (Path(__file__).parent / "sentences.txt").read_text().splitlines()
    return lines[:20] if tuning else lines[20:]
