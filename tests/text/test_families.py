"""Models as people publish them. The reference is always the library's own route."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from numpy.testing import assert_allclose
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding

import advgeom
from advgeom.store import fingerprint
from advgeom.text import Meaning, Paraphraser, Proxy, Target

SPECIAL = ["<pad>", "<unk>", "<s>", "</s>"]
ENGLISH = "the of was not . profit income market company firm bank grew fell strong weak".split()
RUSSIAN = "прибыль банка выросла рынок был слабым".split()
TEXTS = ["the profit of the bank grew .", "bank", "the market was not weak , the firm was strong"]
CLASSES = {0: "contradiction", 1: "neutral", 2: "entailment"}

WIDTH = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = WIDTH | {"intermediate_size": 8, "initializer_range": 0.5}
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 4}
GPT2 = WIDTH | {"initializer_range": 0.5}
BART = {"d_model": 8, "init_std": 0.5, "scale_embedding": True} | {
    f"{side}_{size}": 2
    for side in ("encoder", "decoder")
    for size in ("layers", "attention_heads", "ffn_dim")
}
T5 = WIDTH | {"d_kv": 4, "d_ff": 8, "decoder_start_token_id": 0}
XLNET = {"d_model": 8, "n_layer": 1, "n_head": 2, "d_inner": 8, "initializer_range": 0.5}
UNPADDED = {"pad_token_id": None}
LEFT = {"padding_side": "left"}
CUSTOM = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
TYPED = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}

# For each: its type, its configuration, where its special tokens go, and its tokenizer's options.
FAMILIES = {
    "BERT, padded on the left": ("bert", ENCODER, "<s> $A </s>", LEFT),
    "EuroBERT, which takes the mean of logits": ("eurobert", DECODER, "<s> $A </s>", {}),
    "Longformer": ("longformer", ENCODER | {"attention_window": 4}, "<s> $A </s>", {}),
    "XLNet": ("xlnet", XLNET, "$A </s> <s>:2", LEFT | TYPED),
    "FNet, which has no mask": ("fnet", ENCODER, "<s> $A </s>", {}),
    "GPT-2, no padding token": ("gpt2", GPT2 | UNPADDED, "$A", {"pad_token": None}),
    "GPT-2, with token types": ("gpt2", GPT2, "$A", TYPED),
    "Llama, padded with its end": ("llama", DECODER | {"pad_token_id": 3}, "<s> $A </s>", LEFT),
    "Qwen, padding in its tokenizer alone": ("qwen3", DECODER | UNPADDED, "$A", {}),
    "Gemma, which scales its embeddings": ("gemma", DECODER, "<s> $A", LEFT),
    "BART": ("bart", BART, "<s> $A </s>", {}),
    "T5": ("t5", T5, "$A </s>", {}),
}


def make_tokenizer(template="<s> $A </s>", words=ENGLISH, **options):
    vocabulary = {word: i for i, word in enumerate(SPECIAL + words)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        template, f"{template} $B", [("<s>", 2), ("</s>", 3)]
    )
    names = dict(zip(["pad_token", "unk_token", "bos_token", "eos_token"], SPECIAL, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names | options)


def make_model(kind="bert", settings=ENCODER, head="SequenceClassification", **changes):
    shared = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "id2label": CLASSES}
    shared["vocab_size"] = len(SPECIAL + ENGLISH)
    config = transformers.AutoConfig.for_model(kind, **shared | settings | changes)
    torch.manual_seed(0)
    return getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


@torch.no_grad()
def own_logits(model, tokenizer, texts):
    return torch.cat([model(**tokenizer(t, return_tensors="pt")).logits for t in texts]).numpy()


@pytest.fixture(scope="module")
def proxy(english):
    return Proxy(english[1])


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    kind, settings, template, options = FAMILIES[request.param]
    model = make_model(kind, settings)
    tokenizer = make_tokenizer(template, **options)
    return save(tmp_path_factory.mktemp(kind), model, tokenizer), model, tokenizer


@pytest.fixture
def bert(tmp_path):
    return save(tmp_path / "bert", make_model(), make_tokenizer())


def test_a_target_of_any_family_is_audited_on_its_own_logits(family, proxy):
    folder, model, tokenizer = family
    texts = [*TEXTS, "the bank </s> fell <pad> ."]
    own = own_logits(model, tokenizer, texts)
    target = Target(folder)
    assert_allclose(target.logits(texts), own, atol=1e-4)
    for text, expected in zip(texts, own, strict=True):
        ids = target.token_ids(text)
        assert_allclose(
            target.gradients(target.table.weight[list(ids)], ids)[0], expected, atol=1e-4
        )

    table = advgeom.audit(TEXTS[::2], target, proxy, screen=True)
    assert list(table.status) == ["ok", "ok"]
    assert list(table.prediction) == [CLASSES[i] for i in own[:3:2].argmax(axis=1)]
    assert np.isfinite(table.flip_budget).all()


def test_a_words_slope_is_that_of_its_row_in_the_models_own_table(family):
    folder, model, tokenizer = family
    target = Target(folder)
    ids = target.token_ids(TEXTS[0])
    x = target.table.weight[list(ids)]
    logits, slopes = target.gradients(x)
    rival = logits.argmin()

    own = model(**tokenizer(TEXTS[0], return_tensors="pt")).logits[0]
    table = model.get_input_embeddings().weight
    (expected,) = torch.autograd.grad(own[rival] - own.max(), table)
    profit = tokenizer.convert_tokens_to_ids("profit")
    assert expected[profit].any()
    assert_allclose(slopes[rival, ids.index(profit)], expected[profit], rtol=1e-3, atol=1e-5)

    tangent = np.random.default_rng(0).normal(size=x.shape)
    _, J = target.jacobian(x, tangent[None])
    forward = (target.W[rival] - target.W[logits.argmax()]) @ J
    assert_allclose(forward, np.sum(slopes[rival] * tangent), rtol=1e-3)


def test_a_judge_of_any_family_gives_its_own_probability(family):
    folder, model, tokenizer = family
    own = model(**tokenizer(*TEXTS[:2], return_tensors="pt")).logits[0].softmax(dim=0)
    assert next(Meaning(folder).entailments(*TEXTS[:2])) == pytest.approx(own[2].item(), abs=1e-4)


def test_a_proxy_of_any_family_equals_encode(family):
    folder, _, _ = family
    reference = SentenceTransformer(str(folder), device="cpu")
    reference.tokenizer.pad_token = "<pad>"
    own = [reference.encode(text, normalize_embeddings=True) for text in TEXTS]
    assert_allclose(Proxy(folder).embed(TEXTS), own, atol=1e-5)


def test_half_precision_weights_are_run_in_float32(tmp_path):
    model = make_model().bfloat16()
    target = Target(save(tmp_path, model, make_tokenizer()))
    own = own_logits(model.float(), make_tokenizer(), TEXTS)
    assert_allclose(target.logits(TEXTS), own, atol=1e-4)


def test_a_model_of_another_language_loads_but_is_not_called_robust(tmp_path, proxy):
    parts = make_model(), make_tokenizer(words=RUSSIAN)
    target = Target(save(tmp_path, *parts))
    texts = ["прибыль банка выросла", TEXTS[0]]
    assert_allclose(target.logits(texts), own_logits(*parts, texts), atol=1e-4)
    table = advgeom.audit(texts, target, proxy, screen=True)
    assert list(table.status) == ["not English", "unknown words"]
    assert table.flip_budget.isna().all()
    assert advgeom.audit(TEXTS[:1], target, tmp_path, screen=True).status[0] == "no word to swap"


def edit_config(folder, without=None, **changes):
    settings = json.loads((folder / "config.json").read_text()) | changes
    settings.pop(without, None)
    (folder / "config.json").write_text(json.dumps(settings))


def remove_tokenizer(folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()


def with_nan(model):
    model.bert.embeddings.LayerNorm.bias.data[0] = torch.nan
    return model


@pytest.mark.parametrize("load", [Target, Proxy, Meaning])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (remove_tokenizer, "tokenizer's files are missing"),
        (lambda f: edit_config(f, without="model_type"), "`model_type` key"),
        (lambda f: edit_config(f, model_type="novel"), "does not recognize.*pip install"),
        (lambda f: edit_config(f, num_hidden_layers=2), "not a trained .* lacks .*layer.1"),
        (lambda f: edit_config(f, intermediate_size=4), "weights .*fit.*intermediate.dense"),
        (lambda f: edit_config(f, **CUSTOM), "no remote code is run"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), "damaged or incomplete"),
        (lambda f: save(f, make_tokenizer(words=ENGLISH + RUSSIAN)), "25 tokens.*for 19"),
        (lambda f: save(f, with_nan(make_model())), "not numbers"),
        (shutil.rmtree, "no such folder|not found"),
    ],
)
def test_a_broken_folder_is_refused_for_its_true_cause(bert, load, damage, message):
    damage(bert)
    with pytest.raises(ValueError, match=message) as refusal:
        load(bert)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("name", ["GPT-2, no padding token", "Llama, padded with its end", "T5"])
def test_no_family_makes_do_without_its_tokenizer(tmp_path, name):
    kind, settings, _, _ = FAMILIES[name]
    with pytest.raises(ValueError, match="tokenizer's files are missing"):
        Target(save(tmp_path, make_model(kind, settings)))


def test_nor_does_the_paraphraser(tmp_path):
    with pytest.raises(ValueError, match="tokenizer's files are missing"):
        Paraphraser(save(tmp_path, make_model("t5", T5, "Seq2SeqLM")))


@pytest.mark.parametrize("load", [Target, Meaning])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"problem_type": "multi_label_classification"}, "multi-label"),
        ({"problem_type": "regression"}, "two or more classes"),
        ({"id2label": {1: "entailment", 2: "neutral"}}, "number the classes from 0 to 1"),
        ({"id2label": {0: "entailment", 1: "Entailment"}}, "calls 2 classes 'entailment'"),
        ({"id2label": {0: "entailment"}}, "two or more classes"),
        ({"head": "TokenClassification"}, "not a sequence classifier"),
    ],
)
def test_a_model_for_another_task_is_refused(tmp_path, load, options, message):
    parts = make_model(**options), make_tokenizer()
    for source in (parts, save(tmp_path, *parts)):
        with pytest.raises(ValueError, match=message):
            load(source)


def test_a_class_of_its_own_is_not_taken_for_the_librarys(tmp_path):
    model = make_model()
    model.gate = torch.nn.Linear(8, 8)
    save(tmp_path, model, make_tokenizer())
    assert Target(tmp_path).labels == tuple(CLASSES.values())  # BERT is known not to use it
    edit_config(tmp_path, architectures=["GatedBert"])
    with pytest.raises(ValueError, match=r"saved as a GatedBert.*gate\.bias would go unused"):
        Target(tmp_path)

    save(tmp_path, make_model())
    edit_config(tmp_path, architectures=["BertForMultiLabelClassification"])
    with pytest.raises(ValueError, match="multi-label"):
        Target(tmp_path)


def test_a_timm_checkpoint_is_no_text_classifier(tmp_path):
    settings = {"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": {}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    with pytest.raises(ValueError, match="no text classifier of its type, timm_wrapper"):
        Target(tmp_path)


def test_a_judge_must_read_a_pair():
    tokenizer = make_tokenizer(**TYPED)
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.BertProcessing(
        ("</s>", 3), ("<s>", 2)
    )
    with pytest.raises(ValueError, match="cannot read a pair"):
        Meaning((make_model(type_vocab_size=1), tokenizer))


def test_a_static_proxy_is_refused(tmp_path):
    static = SentenceTransformer(modules=[StaticEmbedding(make_tokenizer(), embedding_dim=4)])
    static.save(str(tmp_path), create_model_card=False)
    for source in (static, tmp_path):
        with pytest.raises(ValueError, match="starts with a StaticEmbedding"):
            Proxy(source)


def test_the_probe_catches_what_no_rule_names():
    def tempered(model, inputs, output):
        output.logits = output.logits / 2

    def reading_the_ids(model, arguments, inputs, output):
        output.last_hidden_state += inputs["input_ids"].sum(dim=1)[:, None, None]

    model = make_model()
    model.classifier.bias.data[0] = 1  # without a bias, halving the logits only halves z
    model.register_forward_hook(tempered)
    with pytest.raises(ValueError, match="own forward pass gives another output"):
        Target((model, make_tokenizer()))

    model = make_model("distilbert", WIDTH)
    model.distilbert.register_forward_hook(reading_the_ids, with_kwargs=True)
    with pytest.raises(ValueError, match="does not follow from the embeddings"):
        Target((model, make_tokenizer()))


def test_a_token_that_was_added_without_an_embedding_is_named():
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["ebitda"])
    with pytest.raises(ValueError, match="no embedding for its tokenizer's token 'ebitda'"):
        Target((make_model(), tokenizer)).logits(["the ebitda grew"])


def state(model):
    """All that we might change in a loaded model."""
    weights = [(w.data_ptr(), w.dtype, w.requires_grad, w.grad) for w in model.parameters()]
    attention = [
        part.config._attn_implementation for part in model.modules() if hasattr(part, "config")
    ]
    return fingerprint(model), weights, attention


def test_loaded_models_are_audited_as_their_folders_are_and_left_unchanged(bert, english):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(bert).double().train()
    embedder = SentenceTransformer(str(english[1]), device="cpu").train()
    before = state(model), state(embedder)
    expected = advgeom.audit(TEXTS, bert, english[1], judge=bert, without=["synonym"])
    found = advgeom.audit(TEXTS, model, embedder, judge=model, without=["synonym"])
    own = ["probability", "logit_margin", "witness_probability"]  # from the user's float64 model
    assert found.drop(columns=own).equals(expected.drop(columns=own))
    assert_allclose(found[own], expected[own], atol=1e-4)
    assert (state(model), state(embedder)) == before


def test_each_form_of_a_loaded_classifier(bert):
    parts = make_model(), make_tokenizer()
    pipeline = transformers.pipeline("text-classification", str(bert), device="cpu")
    for source in (parts, pipeline, CrossEncoder(str(bert), device="cpu")):
        assert_allclose(Target(source).logits(TEXTS), own_logits(*parts, TEXTS), atol=1e-4)
    for source in (parts[0], parts[::-1], (parts[0], None), torch.nn.Linear(2, 2), None):
        with pytest.raises(ValueError, match=r"\(model, tokenizer\)"):
            Target(source)
    with pytest.raises(ValueError, match="or a SentenceTransformer"):
        Proxy(parts[0])


def test_a_proxy_may_keep_only_its_first_coordinates(bert):
    embedder = SentenceTransformer(str(bert), device="cpu", truncate_dim=4)
    own = embedder.encode(TEXTS, normalize_embeddings=True)
    assert_allclose(Proxy(embedder).embed(TEXTS), own, atol=1e-5)


@pytest.mark.parametrize("mode", [torch.inference_mode, partial(torch.autocast, "cpu")])
def test_an_audit_is_the_same_in_any_mode_of_the_callers(bert, english, mode):
    expected = advgeom.audit(TEXTS, bert, english[1], screen=True)
    with mode():
        assert advgeom.audit(TEXTS, bert, english[1], screen=True).equals(expected)


class WithoutFloat64(torch.Tensor):
    """A tensor on a device like Apple's, as is all that is computed from it until `cpu`."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        if func is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        if func is torch.Tensor.double or func is torch.Tensor.numpy:
            raise TypeError("this device has neither float64 nor NumPy")
        return result


def test_float64_work_is_done_on_the_cpu(bert, proxy, monkeypatch):
    def move(model):
        for part in model.modules():
            for name, weight in part.named_parameters(recurse=False):
                moved = weight.data.clone().as_subclass(WithoutFloat64)
                setattr(part, name, torch.nn.Parameter(moved, requires_grad=False))

    expected = advgeom.audit(TEXTS, bert, proxy, screen=True)
    monkeypatch.setattr("advgeom.text.encoders._align", move)
    target = Target(bert)
    with pytest.raises(TypeError):
        target.table.weight.double()
    assert advgeom.audit(TEXTS, target, proxy, screen=True).equals(expected)
