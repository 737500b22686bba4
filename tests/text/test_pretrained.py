import json
import shutil
import subprocess
import sys

import pytest
import transformers

from advgeom.store import fingerprint, model_fingerprint
from advgeom.text import Meaning, Proxy, SoftTokens, Target
from advgeom.text.pretrained import model_key
from advgeom.tools.audit.geometry import Substitutions

TEXT = "The profit of the bank grew."


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def folders(english, tmp_path_factory):
    judge = shutil.copytree(english[0], tmp_path_factory.mktemp("judge"), dirs_exist_ok=True)
    edit_json(judge / "config.json", id2label={0: "contradiction", 1: "neutral", 2: "entailment"})
    return {Target: english[0], Proxy: english[1], Meaning: judge}


@pytest.fixture(params=[Target, Proxy, Meaning])
def kind(request):
    return request.param


@pytest.fixture
def moved(kind, folders, tmp_path):
    return shutil.copytree(folders[kind], tmp_path / "elsewhere")


def test_a_key_does_not_depend_on_the_folder(kind, folders, moved):
    assert fingerprint(kind(moved)) == fingerprint(kind(folders[kind]))


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"hidden_act": "relu"}),
        ("config.json", {"is_decoder": True}),
        ("tokenizer_config.json", {"do_lower_case": False}),
        ("tokenizer_config.json", {"model_max_length": 12}),
    ],
)
def test_a_key_follows_the_settings_of_the_model_and_the_tokenizer(kind, moved, file, change):
    before = fingerprint(kind(moved))
    edit_json(moved / file, **change)
    assert fingerprint(kind(moved)) != before


def test_a_key_follows_the_weights(kind, folders):
    loaded = kind(folders[kind])
    before = fingerprint(loaded)
    next(loaded.model.parameters()).data[0, 0] += 1
    assert fingerprint(loaded) != before


def test_a_key_follows_the_pooling_and_the_judges_threshold(folders):
    proxy = Proxy(folders[Proxy])
    before = fingerprint(proxy)
    proxy.model[1].pooling_mode = "cls"
    assert fingerprint(proxy) != before
    lenient, strict = (Meaning(folders[Meaning], least=least) for least in (0.5, 0.95))
    assert fingerprint(lenient) != fingerprint(strict)


def test_a_tokenizer_written_in_python_has_a_key_too(tiny):
    def key(extra_ids):
        return fingerprint(
            model_key(tiny[0].model, transformers.ByT5Tokenizer(extra_ids=extra_ids))
        )

    assert key(1) == key(1) != key(2)


def test_use_leaves_every_key_as_it_was(folders):
    target, proxy, meaning = (kind(folder) for kind, folder in folders.items())
    soft_tokens = SoftTokens(target, proxy)
    substitutions = Substitutions(target, proxy)
    everything = [target, proxy, meaning, soft_tokens, substitutions]
    before = list(map(fingerprint, everything))
    soft_tokens.chart(TEXT, q=2)
    substitutions.chart(TEXT)
    meaning.verdict(TEXT, TEXT)
    proxy.model.encode([TEXT, "a"])  # this turns on the tokenizer's padding and truncation
    assert list(map(fingerprint, everything)) == before


def test_a_model_has_the_stores_fingerprint(tiny):
    assert [encoder.fingerprint for encoder in tiny] == [model_fingerprint(e.model) for e in tiny]


@pytest.mark.slow
def test_the_keys_are_the_same_in_a_new_process(folders):
    code = """if True:
        from advgeom.experiments.paper1 import phrasebank, recipes, study
        from advgeom.store import fingerprint
        from advgeom.text import charts
        from advgeom.tools.audit.auditor import Auditor
        key = fingerprint([
            Auditor(*folders, 0.4, 16, "cpu", without=["synonym"]).examine,
            [charts._cloud_arrays, phrasebank._train, study._classify, study._generate],
            [recipes.soft_token_pencils, recipes._steps, recipes.cloud],
            study.Case(0, "a text", "positive", 1, 0),
        ])
        print(key)"""
    code = f"folders = {list(map(str, folders.values()))}\n{code}"
    here = {}
    exec(code, here)
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == here["key"]
