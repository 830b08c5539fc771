"""What a prompt must keep for a causal language model to keep its answer."""

from difflib import SequenceMatcher
from typing import Any

import torch
from captum.attr import LLMAttributionResult, TextTemplateInput, TextTokenInput
from torch import Tensor, nn

from captum_mip import _lp as lp
from captum_mip._api.call import run
from captum_mip._api.meaning import Meaning
from captum_mip._api.options import Options
from captum_mip._api.results import attributions
from captum_mip._api.subject import Subject
from captum_mip._checks import describe
from captum_mip._model.guard import evaluating

# As in Captum's LLMAttribution.
_GEN_ARGS = {"max_new_tokens": 25, "do_sample": False, "temperature": None, "top_p": None}
_POINTS = 16
_TOKENS_PER_PASS, _LOGITS_PER_PASS = 2**9, 2**23
# Baselines that a function gives are drawn so many times.
_DRAWS = 8
# So many of the highest features are each removed once, to see which target tokens they hold.
_SHARED_OUT = 6


class LLMMaximalInvariantPerturbation:
    """Ranks what must stay in a prompt for every token of a target to keep its lead.

    A token's lead is its logit less the highest other. One that does not lead must not fall
    further behind. A pass covers the whole target, so the cost does not grow with its length.

    Args:
        model: A causal language model from ``transformers``, also with LoRA or in bfloat16.
        tokenizer: Its tokenizer.
        solver: As in :class:`MaximalInvariantPerturbation`.
    """

    def __init__(self, model: nn.Module, tokenizer: Any, solver: lp.SolverName = "auto") -> None:
        is_seq2seq = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
        if is_seq2seq or not hasattr(model, "get_input_embeddings"):
            raise TypeError(
                f"model must be a causal language model from transformers; found {describe(model)}."
            )
        self.model: Any = model
        self.tokenizer, self._solver = tokenizer, lp.Solver(solver).choice

    def attribute(
        self,
        inp: TextTokenInput | TextTemplateInput,
        target: str | Tensor | None = None,
        gen_args: dict[str, Any] | None = None,
        *,
        n_samples: int = _POINTS,
        signed: bool = False,
        seed: int = 0,
    ) -> LLMAttributionResult:
        """The scores of the prompt's tokens, or of the template's values, against their baselines.

        Args:
            inp: The prompt.
            target: A text, or its token ids. By default, what the model generates.
            gen_args: Arguments of ``model.generate``; by default 25 greedy tokens.
            n_samples: As in :meth:`MaximalInvariantPerturbation.attribute`, as are the others.

        Returns:
            Captum's result. ``seq_attr`` holds the scores. ``token_attr`` shares each score out
            over the target's tokens, by how far their leads move when that feature alone is
            removed; beyond the six highest features, by those six's mean.
        """
        if not isinstance(inp, TextTokenInput | TextTemplateInput):
            raise TypeError(
                f"inp must be a TextTokenInput or TextTemplateInput; found {describe(inp)}."
            )
        with evaluating(self.model), torch.no_grad():
            ids = self._ids(inp.to_model_input())
            answer = self._answer(ids, target, gen_args)
            x, (features, ends) = self._embedded(ids)[None], self._baselines(inp, ids)

            def logits(prompts: Tensor) -> Tensor:
                return self._logits(prompts, answer)

            def keep(output: Tensor, original: Tensor) -> Tensor:
                return _leads(output, answer) - _leads(original, answer).clamp_max(0)

            subject = Subject(logits, (x,), baselines=(ends[:, None],), is_straight=True)
            meaning = Meaning.checked(None, None, None, keep, None, gradients=True)
            options, mask = (
                Options(baselines=ends, signed=signed, seed=seed),
                features[None, :, None],
            )
            options["internal_batch_size"] = size = self._per_pass(ids, answer)
            with torch.enable_grad():
                scores = run(
                    meaning,
                    self._solver,
                    subject,
                    options,
                    None,
                    mask,
                    n_samples,
                    "ask",
                    attributions,
                )
            own = scores.new_zeros(inp.n_itp_features + 1).scatter_(
                0, features + 1, scores[0, :, 0]
            )[1:]
            top = own.abs().topk(min(_SHARED_OUT, len(own))).indices
            # No token belongs to the feature −2, so the first prompt is whole.
            removed = torch.cat([top.new_tensor([-2]), top])[:, None] == features
            prompts = ends[:1].where(removed[..., None], x)
            found = torch.cat([logits(some) for some in prompts.split(size)])
        leads = _leads(found, answer)
        moves = (leads[1:] - leads[0]).abs() + 1e-9
        shares = moves.mean(dim=0).repeat(len(own), 1).index_copy(0, top, moves)
        parts = (own[:, None] * shares / shares.sum(dim=1, keepdim=True)).T
        return LLMAttributionResult(
            input_tokens=inp.values,
            output_tokens=[self.tokenizer.decode([token]) for token in answer.tolist()],
            seq_attr=inp.format_attr(own[None])[0].cpu(),
            token_attr=torch.cat([inp.format_attr(part[None]) for part in parts]).cpu(),
            output_probs=found[0].float().softmax(dim=1).gather(1, answer[:, None])[:, 0].cpu(),
            inp=inp,
        )

    def _ids(self, prompt: str | Tensor, **options: bool) -> Tensor:
        ids = self.tokenizer.encode(prompt, **options) if isinstance(prompt, str) else prompt
        device = self.model.get_input_embeddings().weight.device
        return torch.as_tensor(ids, dtype=torch.long, device=device).flatten()

    def _embedded(self, ids: Tensor) -> Tensor:
        """In float32 at least, so that the scores are not coarse."""
        vectors: Tensor = self.model.get_input_embeddings()(ids)
        return vectors.to(torch.promote_types(vectors.dtype, torch.float32))

    def _answer(self, ids: Tensor, target: object, gen_args: dict[str, Any] | None) -> Tensor:
        if not len(ids):
            raise ValueError("inp must hold at least one token.")
        if target is None:
            mask = torch.ones_like(ids[None])
            output = self.model.generate(ids[None], attention_mask=mask, **(gen_args or _GEN_ARGS))
            target = getattr(output, "sequences", output)[0, len(ids) :]
        elif gen_args is not None:
            raise ValueError("gen_args has no meaning beside target, as nothing is generated.")
        if not isinstance(target, str | Tensor):
            raise TypeError(
                f"target must be a text or a tensor of token ids; found {describe(target)}."
            )
        if not len(answer := self._ids(target, add_special_tokens=False)):
            raise ValueError("target must hold at least one token.")
        return answer

    def _per_pass(self, ids: Tensor, answer: Tensor) -> int:
        """Short prompts share a pass, as reading the weights would otherwise rule its time."""
        n_logits = len(answer) * len(self.model.get_input_embeddings().weight)
        return max(
            1, min(_TOKENS_PER_PASS // (len(ids) + len(answer)), _LOGITS_PER_PASS // n_logits)
        )

    def _logits(self, prompts: Tensor, answer: Tensor) -> Tensor:
        """[points, target tokens, vocabulary], from prompts of shape [points, tokens, width]."""
        given = self.model.get_input_embeddings()(answer[:-1]).expand(len(prompts), -1, -1)
        vectors = torch.cat([prompts.to(given.dtype), given], dim=1)
        output = self.model(inputs_embeds=vectors, use_cache=False, logits_to_keep=len(answer))
        logits: Tensor = output.logits[:, -len(answer) :]
        return logits

    def _baselines(
        self, inp: TextTokenInput | TextTemplateInput, ids: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each token's feature, or −1, and the baselines' embeddings: [draws, tokens, width]."""
        features, count = torch.full_like(ids, -1), inp.n_itp_features
        if isinstance(inp, TextTokenInput):
            is_own = torch.ones_like(ids).bool() if inp.itp_mask is None else inp.itp_mask[0]
            features[is_own] = torch.arange(count, device=ids.device)
            return features, self._embedded(ids.where(features < 0, inp.baselines))[None]
        ends = self._embedded(ids).repeat(_DRAWS if callable(inp.baselines) else 1, 1, 1)
        # A path cannot shorten the prompt, so what is left out becomes an average token.
        step = max(1, self.model.get_input_embeddings().weight.shape[0] // 4096)
        vocabulary = torch.arange(0, self.model.get_input_embeddings().weight.shape[0], step)
        blank = self._embedded(vocabulary.to(ids.device)).mean(dim=0)
        for end in ends:
            for feature, without in enumerate(1 - torch.eye(count)):
                other = self._ids(inp.to_model_input(without[None]))
                matcher = SequenceMatcher(None, ids.tolist(), other.tolist(), autojunk=False)
                for change, start, stop, first, last in matcher.get_opcodes():
                    if change == "equal":
                        continue
                    # What is only inserted takes the place of its neighbour.
                    start, stop = (
                        (start, stop) if stop > start else (max(start - 1, 0), max(start, 1))
                    )
                    places = first + torch.arange(stop - start) * (last - first) // (stop - start)
                    end[start:stop] = self._embedded(other[places]) if last > first else blank
                    features[start:stop] = feature
        return features, ends


def _leads(logits: Tensor, answer: Tensor) -> Tensor:
    """[points, target tokens]."""
    logits, own = logits.float(), answer[None, :, None].expand(len(logits), -1, -1)
    # Gathering both needs no copy of the whole vocabulary's logits.
    first, second = logits.detach().topk(2).indices.split(1, dim=2)
    values = logits.gather(2, torch.cat([own, first.where(first != own, second)], dim=2))
    return values[..., 0] - values[..., 1]
