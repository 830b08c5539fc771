"""Generated text, on distilgpt2 from the Hugging Face hub."""

import copy

import matplotlib.pyplot as plt
import pytest
import torch
from captum.attr import LLMAttributionResult, TextTemplateInput, TextTokenInput
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from captum_mip import LLMMaximalInvariantPerturbation

NAME = "distilbert/distilgpt2"
PROMPT = "My dog is called Rex. I love my dog"


@pytest.fixture(scope="module")
def gpt():
    return AutoModelForCausalLM.from_pretrained(NAME).eval(), AutoTokenizer.from_pretrained(NAME)


def test_the_fact_ranks_first_for_its_own_answer_and_captums_plots_work(gpt):
    inp = TextTokenInput(PROMPT, gpt[1], skip_tokens=["."])
    llm = LLMMaximalInvariantPerturbation(*gpt)
    found, other = (llm.attribute(inp, target, n_samples=8) for target in (" Rex", " banana bread"))
    assert isinstance(found, LLMAttributionResult) and "." not in found.input_tokens
    assert found.input_tokens[found.seq_attr.argmax()] == "ĠRex"
    assert torch.corrcoef(torch.stack([found.seq_attr, other.seq_attr]))[0, 1] < 0.5
    torch.testing.assert_close(other.token_attr.sum(dim=0), other.seq_attr)
    assert other.output_tokens == [" banana", " bread"]
    for figure, _ in (other.plot_seq_attr(), other.plot_token_attr()):
        figure.canvas.draw()
    plt.close("all")


@pytest.mark.parametrize(
    "baselines", [None, lambda: {"pet": "cat", "name": "Tom Lee", "verb": "love"}]
)
def test_a_templates_values_are_the_features(gpt, baselines):
    values = {"pet": "dog", "name": "Rex", "verb": "love"}
    inp = TextTemplateInput("My {pet} is called {name}. I {verb} my {pet}", values, baselines)
    found = LLMMaximalInvariantPerturbation(*gpt).attribute(inp, " Rex", n_samples=8)
    assert found.input_tokens == ["dog", "Rex", "love"] and found.seq_attr.argmax() == 1
    assert (found.seq_attr[2] == 0) == (baselines is not None)


def test_the_passes_do_not_grow_with_a_generated_target(gpt):
    llm, counts = LLMMaximalInvariantPerturbation(*gpt), []
    for length in (1, 6):
        calls = []
        with gpt[0].register_forward_pre_hook(
            lambda _, __, kw, calls=calls: calls.append(kw), with_kwargs=True
        ):
            inp = TextTokenInput("One, two,", gpt[1])
            found = llm.attribute(inp, gen_args={"max_new_tokens": length}, n_samples=2)
        counts.append(sum(call.get("inputs_embeds") is not None for call in calls))
        assert len(found.output_tokens) == length
    assert counts[0] == counts[1]


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_lora_in_bfloat16_is_served(gpt):
    model = get_peft_model(copy.deepcopy(gpt[0]), LoraConfig(task_type="CAUSAL_LM", r=2))
    llm = LLMMaximalInvariantPerturbation(model.bfloat16().eval(), gpt[1])
    found = llm.attribute(TextTokenInput("Rex is my dog. I love", gpt[1]), " Rex", n_samples=4)
    assert found.seq_attr.dtype == torch.float32 and found.seq_attr.max() == 1


@pytest.mark.parametrize(
    "arguments, message",
    [({"inp": PROMPT}, "TextTokenInput"), ({"target": ""}, "one token"), ({"target": 3}, "a text")],
)
def test_a_bad_argument_is_named(gpt, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LLMMaximalInvariantPerturbation(*gpt).attribute(
            **{"inp": TextTokenInput(PROMPT, gpt[1]), **arguments}
        )


def test_a_spike_of_the_gradient_that_the_leads_do_not_follow_does_not_rule(gpt):
    def spiked(_, args, kwargs):
        vectors = kwargs["inputs_embeds"]
        if vectors.requires_grad:
            spike = torch.ones_like(vectors)
            spike[-1, 1] = 1e4
            vectors.register_hook(lambda gradient: gradient * spike)

    with gpt[0].register_forward_pre_hook(spiked, with_kwargs=True):
        found = LLMMaximalInvariantPerturbation(*gpt).attribute(
            TextTokenInput(PROMPT, gpt[1]), " Rex", signed=True
        )
    assert found.input_tokens[found.seq_attr.abs().argmax()] == "ĠRex"
