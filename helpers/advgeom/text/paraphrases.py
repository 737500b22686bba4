"""Paraphrases from a local model, and the gate that they pass before they form a cloud."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from advgeom import _checks as check
from advgeom._torch import fast_dtype, from_pretrained, loading
from advgeom.defaults import PARAPHRASER
from advgeom.text.encoders import Proxy
from advgeom.text.pretrained import ATTENTION, model_key, read_tokenizer

REQUEST = "Rewrite the sentence with different words.\nSentence: {}\nRewritten:"
TOP_K = 50  # each word is drawn from this many of the likeliest,
TOP_P = 0.95  # and from no more of them than make up this probability
LONGEST_DRAW = 1.15  # times the length of the request, beyond which a draw is running on
LEAST_COSINE = 0.80  # with the text, in the proxy
DUPLICATE_COSINE = 0.995
SUFFICIENT_CLOUD = 25  # a smaller cloud gets a second round of draws
LARGEST_CLOUD = 40  # as in the paper


class Paraphraser:
    """An instruction-tuned encoder-decoder model, asked to reword a text.

    Args:
        model: A Hub name or a folder.
        device: Where to run it.
    """

    def __init__(self, model: str | Path = PARAPHRASER, device: str = "cpu") -> None:
        self.name = str(model)
        dtype = fast_dtype(device)
        with loading(self.name):
            self.model = from_pretrained(
                transformers.AutoModelForSeq2SeqLM,
                model,
                dtype=dtype,
                attn_implementation=ATTENTION,
            )
            self.tokenizer = read_tokenizer(model)
        self.model.to(device).eval()

    def cache_key(self) -> list[Any]:
        """Return what a stored paraphrase depends on."""
        return model_key(self.model, self.tokenizer)

    def cloud(self, text: str, proxy: Proxy, seed: int = 0) -> list[str]:
        """Draw up to 40 paraphrases with a proxy cosine of 0.8 or more, in one round or two."""
        drawn = self.sample(text, seed=2 * seed)
        kept = gate(text, drawn, proxy)
        if len(kept) >= SUFFICIENT_CLOUD:
            return kept
        return gate(text, drawn + self.sample(text, seed=2 * seed + 1), proxy)

    @torch.no_grad()
    def sample(self, text: str, count: int = 48, seed: int = 0) -> list[str]:
        """Draw ``count`` independent rewordings, and drop any that run far longer than the text.

        Draws that agree so far share one row of the decoder, and finished ones leave it. The draws
        have the distribution that transformers' ``generate`` gives, at a fraction of the cost.
        """
        count = check.integer("count", count)
        device = self.model.device
        config = self.model.config
        request = self.tokenizer(REQUEST.format(text), return_tensors="pt", verbose=False)
        encoded = self.model.get_encoder()(**request.to(device)).last_hidden_state
        generator = torch.Generator().manual_seed(seed)

        prefixes = torch.tensor([[config.decoder_start_token_id]])  # one for each decoder row
        draws = torch.arange(count)  # those that are not finished
        rows = torch.zeros(count, dtype=torch.long)  # each one's decoder row
        cache = None
        finished: dict[int, str] = {}
        while len(draws) and prefixes.shape[1] < LONGEST_DRAW * encoded.shape[1]:
            step = self.model(
                encoder_outputs=(encoded.expand(len(prefixes), -1, -1),),
                decoder_input_ids=prefixes[:, -1:].to(device),
                cache=cache,
                use_cache=True,
            )
            weights, words = _nucleus(step.logits[:, -1].float().cpu())
            ranks = torch.multinomial(weights[rows], 1, generator=generator).squeeze(1)
            chosen = words[rows, ranks]
            ends = chosen == config.eos_token_id
            for draw, row in zip(draws[ends].tolist(), rows[ends], strict=True):
                finished[draw] = self.tokenizer.decode(prefixes[row], skip_special_tokens=True)
            draws = draws[~ends]

            # Each distinct pair of a row and its next word becomes a row of the next step.
            vocabulary = step.logits.shape[-1]
            pairs, rows = (rows * vocabulary + chosen)[~ends].unique(return_inverse=True)
            parents = pairs // vocabulary
            prefixes = torch.column_stack([prefixes[parents], pairs % vocabulary])
            cache = step.cache
            cache.reorder_cache(parents)
        return [finished[draw].strip() for draw in sorted(finished)]


def _nucleus(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's likeliest words, and their weights under top-k and then top-p sampling."""
    top, words = logits.topk(min(TOP_K, logits.shape[1]))
    weights = top.softmax(dim=1)
    return weights * (weights.cumsum(dim=1) - weights < TOP_P), words


def gate(text: str, candidates: Sequence[str], proxy: Proxy) -> list[str]:
    """Keep the first 40 candidates close to ``text`` that repeat neither it nor each other.

    Close means a proxy cosine of at least 0.80, and a repeat is one of 0.995 or more.
    """
    texts = [text, *dict.fromkeys(c for c in candidates if proxy.reads(c))]
    vectors = proxy.embed(texts)
    kept = [0]  # the text itself, so that its repeats are dropped too
    for i in np.flatnonzero(vectors @ vectors[0] >= LEAST_COSINE):
        if (vectors[kept] @ vectors[i]).max() < DUPLICATE_COSINE:
            kept.append(int(i))
    return [texts[i] for i in kept[1 : LARGEST_CLOUD + 1]]
