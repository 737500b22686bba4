import copy
from collections import Counter

import numpy as np
import pytest
import scipy.stats
import torch
import transformers

from advgeom.store import fingerprint
from advgeom.text import Paraphraser
from advgeom.text.paraphrases import REQUEST, TOP_K, TOP_P, gate


@pytest.fixture(scope="module")
def paraphraser(tmp_path_factory):
    folder, words = tmp_path_factory.mktemp("t5"), ["[PAD]", "[SEP]", "[UNK]", "[CLS]", "[MASK]"]
    vocabulary = {word: i for i, word in enumerate([*words, "a", "b", "c"])}
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=8, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    found = Paraphraser(folder)
    found.model.float()
    return found


def test_the_sampler_has_the_distribution_of_generate(paraphraser):
    count, tokenizer = 6000, paraphraser.tokenizer
    ours = Counter(paraphraser.sample("a b", count))
    ids = tokenizer(REQUEST.format("a b"), return_tensors="pt")["input_ids"]
    torch.manual_seed(0)
    drawn = paraphraser.model.generate(
        ids,
        do_sample=True,
        top_k=TOP_K,
        top_p=TOP_P,
        num_return_sequences=count,
        max_length=int(np.ceil(1.15 * ids.shape[1])),
    )
    ended = drawn[(drawn == 1).any(dim=1)]
    theirs = Counter(
        text.strip() for text in tokenizer.batch_decode(ended, skip_special_tokens=True)
    )
    common = [text for text, n in (ours + theirs).items() if n >= 20]
    assert len(common) > 5
    counts = np.array([[side[text] for text in common] for side in (ours, theirs)])
    assert scipy.stats.chi2_contingency(np.c_[counts, count - counts.sum(axis=1)]).pvalue > 1e-3


def test_the_key_follows_the_weights_and_not_their_use(paraphraser):
    before = fingerprint(paraphraser)
    paraphraser.sample("a b", 5)
    assert fingerprint(paraphraser) == before
    changed = copy.deepcopy(paraphraser)
    changed.model.lm_head.weight.data[0, 0] += 1
    assert fingerprint(changed) != before


def test_the_seed_decides_the_draws(paraphraser):
    one, same, other = (paraphraser.sample("a b", 200, seed) for seed in (1, 1, 2))
    assert one == same != other


@pytest.mark.slow
def test_the_gate_drops_repeats_and_strays(real, monkeypatch):
    text = "The company's profit rose sharply last year."
    good = ["Last year the firm's profit rose sharply.", "The company's profit soared last year."]
    candidates = [text.upper(), "", good[0], "Cats sleep.", good[0].lower(), good[1], "up " * 600]
    assert gate(text, candidates, real[1]) == good
    monkeypatch.setattr("advgeom.text.paraphrases.LARGEST_CLOUD", 1)
    assert gate(text, candidates, real[1]) == good[:1]
