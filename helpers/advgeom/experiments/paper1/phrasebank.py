"""Paper 1's sentences, and the classifier that stands in for FinBERT where that is unavailable."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from tqdm import tqdm

from advgeom._torch import fast_dtype, from_pretrained, loading
from advgeom.data import load_phrasebank
from advgeom.store import Store
from advgeom.text import Target
from advgeom.text.pretrained import model_key

FINBERT = "ProsusAI/finbert"
BERT = "google-bert/bert-base-uncased"
STAND_IN = "stand-in for FinBERT: BERT-base fine-tuned on PhraseBank"
TEST = 200  # sentences, as in the paper
DEVELOPMENT = 80
EPOCHS = 2
BATCH = 32
LEARNING_RATE = 4e-5
WARM_UP = 0.1  # the share of the steps over which the learning rate rises
LARGEST_GRADIENT = 1.0
LENGTH_JITTER = 0.1  # makes the batches differ from one epoch to the next


def split() -> dict[str, pd.DataFrame]:
    """Return the test, development and training sentences, indexed by their row in PhraseBank.

    The first two are drawn from the all-agreement file. The third is the 50%-agreement file, less
    every copy of a sentence in the other two.
    """
    agreed = load_phrasebank("all").drop_duplicates("text")
    drawn = agreed.sample(TEST + DEVELOPMENT, random_state=0)
    rest = load_phrasebank("50")
    return {
        "test": drawn[:TEST],
        "development": drawn[TEST:],
        "training": rest[~rest.text.isin(drawn.text)],
    }


def key(text: str) -> str:
    """Return what two copies of a sentence share, whatever their letter case and spacing."""
    return "".join(text.casefold().split())


def labelled() -> pd.DataFrame:
    """Return the row and the label of every sentence with one label, indexed by its :func:`key`.

    Rows count through the all-agreement file, and then on through the 50%-agreement file.
    """
    both = pd.concat([load_phrasebank("all"), load_phrasebank("50")], ignore_index=True)
    both = both.assign(key=both.text.map(key)).reset_index(names="row")
    distinct = both.drop_duplicates(["key", "label"])
    return distinct.drop_duplicates("key", keep=False).set_index("key")[["row", "label"]]


def stand_in(device: str = "cpu", tested: Iterable[str] = ()) -> Target:
    """Fine-tune BERT-base on the training sentences, less every copy of a ``tested`` text.

    It is trained on first use.
    """
    training = split()["training"]
    unseen = set(map(key, tested))
    target = fine_tune(BERT, training[~training.text.map(key).isin(unseen)], device=device)
    target.name = STAND_IN
    return target


def fine_tune(
    base: str | Path,
    rows: pd.DataFrame,
    epochs: int = EPOCHS,
    learning_rate: float = LEARNING_RATE,
    device: str = "cpu",
) -> Target:
    """Train a classifier on the columns text and label. Its weights are kept in the store."""
    classes = dict(enumerate(sorted(set(rows.label))))
    numbers = {name: i for i, name in classes.items()}
    torch.manual_seed(0)  # for the new head, and then for dropout
    with loading(str(base)):
        tokenizer = from_pretrained(transformers.AutoTokenizer, base)
        model = from_pretrained(
            transformers.AutoModelForSequenceClassification,
            base,
            id2label=classes,
            label2id=numbers,
            problem_type="single_label_classification",  # training would set it, and loading not
        )
    weights = Store().call(
        _train,
        _Pretrained(model.to(device), tokenizer),
        list(rows.text),
        [numbers[label] for label in rows.label],
        epochs,
        learning_rate,
        fast_dtype(device),
    )
    model.load_state_dict({name: torch.from_numpy(weight) for name, weight in weights.items()})
    return Target((model, tokenizer), device)


@dataclass(frozen=True)
class _Pretrained:
    model: Any
    tokenizer: Any

    def cache_key(self) -> list[Any]:
        return model_key(self.model, self.tokenizer)


def _train(
    base: _Pretrained,
    texts: list[str],
    labels: list[int],
    epochs: int,
    learning_rate: float,
    dtype: torch.dtype,
) -> dict[str, torch.Tensor]:
    """Return the weights after training.

    The token embeddings stay frozen. They are a fifth of BERT's weights, and few of them are seen.
    """
    model = base.model.train()
    model.get_input_embeddings().requires_grad_(False)
    tokens = base.tokenizer(texts, truncation=True)["input_ids"]
    batches = _batches(np.array([len(ids) for ids in tokens]), epochs)
    optimiser = torch.optim.AdamW(model.parameters(), learning_rate, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(
        optimiser, int(WARM_UP * len(batches)), len(batches)
    )
    for batch in tqdm(batches, "fine-tuning", disable=None):
        inputs = base.tokenizer.pad({"input_ids": [tokens[i] for i in batch]}, return_tensors="pt")
        inputs["labels"] = torch.tensor([labels[i] for i in batch])
        with torch.autocast(model.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model(**inputs.to(model.device)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), LARGEST_GRADIENT)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return {name: weight.cpu() for name, weight in model.state_dict().items()}


def _batches(lengths: np.ndarray, epochs: int) -> list[np.ndarray]:
    """Choose each step's sentences, of roughly equal lengths so that they need little padding."""
    rng = np.random.default_rng(0)
    batches = []
    for _ in range(epochs):
        jitter = rng.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER, len(lengths))
        order = np.argsort(lengths * jitter)
        for start in rng.permutation(range(0, len(order), BATCH)):
            batches.append(order[start : start + BATCH])
    return batches
