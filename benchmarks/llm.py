"""Whether a planted fact ranks first, beside Captum's two classes for language models.

The prompts are model-written. Each counts only if the model's own next token is the fact.
"""

import argparse
import itertools
from collections.abc import Iterator
from functools import partial

import torch
from captum import attr
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.results import print_table, source_hash, stored
from benchmarks.timing import compare
from captum_mip import LLMMaximalInvariantPerturbation

MODELS = {"distilgpt2": "distilbert/distilgpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
PROMPTS = {
    "My name is{}. What is my name? My name is": "Anna Paul Maria James Laura Peter Sarah David",
    "The car is{}. Ask again: the car is": "red blue green black white yellow purple orange",
    "He lives in{}. Yes, he lives in": "Paris London Berlin Rome Tokyo Chicago Boston Texas",
    "The password is{}. Remember, the password is": "apple river stone tiger piano cloud king",
    "She works as a{}. Indeed, she works as a": "nurse doctor teacher lawyer pilot chef judge",
    "They speak{} at home. At home they speak": "French German Spanish Italian Russian Greek Dutch",
    "The shop sells{}. In short, the shop sells": "shoes bread toys wine flowers cheese maps",
    "We saw a{} at the zoo. At the zoo we saw a": "lion monkey bear wolf whale fox deer",
}


def methods(model: torch.nn.Module, tokenizer: object) -> dict:
    integrated = attr.LayerIntegratedGradients(model, model.get_input_embeddings())
    return {
        "ours": LLMMaximalInvariantPerturbation(model, tokenizer),
        "FeatureAblation": attr.LLMAttribution(attr.FeatureAblation(model), tokenizer),
        "LayerIntegratedGradients": attr.LLMGradientAttribution(integrated, tokenizer),
    }


def cases(model: torch.nn.Module, tokenizer: object) -> Iterator[tuple[str, str]]:
    each = [[(p.format(f" {f}"), f" {f}") for f in facts.split()] for p, facts in PROMPTS.items()]
    for prompt, fact in filter(None, itertools.chain(*itertools.zip_longest(*each))):
        ids = tokenizer.encode(prompt, return_tensors="pt")
        if tokenizer.decode(model(ids).logits[0, -1].argmax()) == fact:
            yield prompt, fact


def ranks_first(method: object, tokenizer: object, prompt: str, fact: str) -> bool:
    inp = attr.TextTokenInput(prompt, tokenizer)
    best = inp.inp_tensor[0, method.attribute(inp, target=fact).seq_attr.argmax()]
    return tokenizer.decode(best) == fact


def cost(model: torch.nn.Module, tokenizer: object) -> None:
    found = methods(model, tokenizer)
    del found["FeatureAblation"]
    short = attr.TextTokenInput("Yesterday we visited the Louvre museum in", tokenizer)
    target = torch.tensor(
        tokenizer.encode(" Paris, and then we walked along the river to the tower")[:10]
    )
    calls = {
        name: partial(method.attribute, short, target=target) for name, method in found.items()
    }
    for method in found.values():  # Warms up.
        method.attribute(short, target=target[:1])
    long = attr.TextTokenInput(" one two three four five" * 200, tokenizer)
    calls["ours, 1,000 prompt tokens"] = partial(found["ours"].attribute, long, target)
    rows = [
        [n, f"{own['seconds']:.2f}", f"{own['megabytes']:.0f}"]
        for n, own in compare(model.lm_head, calls, 0).items()
    ]
    print_table(["Ten target tokens", "Seconds", "Peak MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--cost", action="store_true", help="time and memory instead")
    args = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(MODELS[args.model], dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(MODELS[args.model])
    if args.cost:
        return cost(model, tokenizer)
    prompts, rows = list(itertools.islice(cases(model, tokenizer), args.count)), []
    for name, method in methods(model, tokenizer).items():
        folder = f"llm/{args.model}/{name}" + f"-{source_hash()}" * (name == "ours")
        found = [
            stored(f"{folder}/{index}", partial(ranks_first, method, tokenizer, *case))
            for index, case in enumerate(prompts)
        ]
        rows.append([name, len(found), sum(found)])
    print_table(["Method", "Prompts", "Fact first"], rows)


if __name__ == "__main__":
    main()
