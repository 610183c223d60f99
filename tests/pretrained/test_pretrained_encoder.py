import importlib.util
import json
import shutil
import unicodedata

import numpy as np
import pytest
import tensorflow as tf
import tokenizers

import keras_constraints as kc
from keras_constraints.pretrained.cache import cached_vectors
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.pretrained.vocabulary import read_tokenizer
from keras_constraints.storage import model_folder

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXTS = ["hello world", "Café naïve ÉCOLE", "我们今天去北京 Привет مرحبا"]
TEXTS += ["word and more " * 300, ""]
# The first two numbers of each text's vector, from sentence-transformers 6.3.
REFERENCE = {
    "sentence-transformers/all-MiniLM-L6-v2": "-.03448 .03102 .01081 -.02841 .07482 "
    ".09179 -.03942 -.04246 -.11884 .0483",
    MULTILINGUAL: ".03614 .18618 .1704 -.05707 .14293 .15044 .47356 -.06875 .22692 "
    ".08178",
    "intfloat/e5-small-v2": "-.0093 .06918 -.04332 .0053 -.03438 .0571 -.10216 .03142 "
    "-.08708 .00997",
    "sentence-transformers/all-mpnet-base-v2": ".02625 .0134 .02072 .02234 .02839 "
    "-.00892 -.01472 -.01386 -.0125 .06144",
    "distilbert/distilbert-base-uncased": ".03044 -.02718 .34441 .06554 .0121 -.07944 "
    ".02566 .20679 .32643 .01592",
}
AWKWARD = [
    *TEXTS,
    " \n\t",
    "Straße İstanbul ΟΔΟΣ Tiếng Việt",
    unicodedata.normalize("NFD", "déjà vu, übrigens 한국어 が"),
    "ｆｕｌｌ ㍿ ﬁ ½ 😀😀 \ue000x\x00y\u200bz\ufeff\u00a0𓀀𓀁 x𓀀y",
    "a" * 100 + " " + "a" * 101 + " b",
    "0" * 37 + " 1000000 !!!!!!! ...... don't e-mail",
    "[SEP] a[MASK]b <s>x</s> ▁a ##ing",
    "สวัสดีครับน้ำ नमस्ते दुनिया " + "我们今天去北京" * 100,
]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (place > 0))
        for place, name in enumerate(REFERENCE)
    ],
)
def test_vectors_are_the_models_own(name):
    vectors = kc.pretrained_encoder(f"hf://{name}")(tf.constant(TEXTS)).numpy()
    expected = np.array(REFERENCE[name].split(), float).reshape(-1, 2)
    np.testing.assert_allclose(vectors[:, :2], expected, atol=5e-5)


@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", MULTILINGUAL]
)
def test_tokens_are_those_of_the_hubs_tokenizer(name, tmp_path):
    shutil.copy(
        model_folder(f"hf://{name}", ["tokenizer.json"]) / "tokenizer.json", tmp_path
    )
    for unused in "config.json", "model.safetensors":
        (tmp_path / unused).touch()
    reference = tokenizers.Tokenizer.from_file(tmp_path / "tokenizer.json").compile()
    expected = reference.encode_batch(
        AWKWARD, padding=None, truncation=tokenizers.Truncation(128)
    )
    found = read_tokenizer(ModelFiles(tmp_path), 128)(tf.constant(AWKWARD)).numpy()
    assert [ids[ids >= 0].tolist() for ids in found] == [one.ids for one in expected]


def test_a_vector_does_not_depend_on_its_batch(tiny_bert):
    encoder = kc.pretrained_encoder(tiny_bert)
    texts = [" ".join(["parcel", "xy"] * (7 * n % 11)) for n in range(70)]
    together = encoder(tf.constant(texts)).numpy()
    assert len(np.unique(together.round(3), axis=0)) > 5
    for row in 0, 1, 40, 69:
        alone = encoder(tf.constant([texts[row]]))
        np.testing.assert_allclose(alone[0], together[row], atol=1e-5)
    assert not encoder.trainable_weights


def test_each_text_is_encoded_once_for_each_model():
    asked = []

    def encode(texts):
        asked.append(texts)
        return [[len(text), 1] for text in texts]

    assert cached_vectors("a", ["xx", "y", "xx"], encode)[:, 0].tolist() == [2, 1, 2]
    assert cached_vectors("a", ["zzz", "y"], encode)[:, 0].tolist() == [3, 1]
    cached_vectors("b", ["y"], encode)
    assert asked == [["y", "xx"], ["zzz"], ["y"]]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", "cut", "model.safetensors is damaged"),
        ("tokenizer.json", "{}", "tokenizer.json is damaged"),
        ("config.json", "{", "config.json is damaged"),
        ("config.json", {"model_type": "gpt2"}, "architecture 'gpt2'.* not supported"),
        ("config.json", {"num_hidden_layers": 2}, "belongs to another model"),
        ("modules.json", '[{"type": "models.Dense"}]', "a Dense module"),
    ],
)
def test_a_folder_that_will_not_do_is_named(tiny_bert, tmp_path, file, change, message):
    path = shutil.copytree(tiny_bert, tmp_path / "model") / file
    if isinstance(change, dict):
        change = json.dumps(json.loads(path.read_text()) | change)
    path.unlink() if change is None else path.write_text(change)
    with pytest.raises(ValueError, match=message):
        kc.pretrained_encoder(path.parent)


def test_a_wrong_name_no_network_and_a_missing_extra(minilm, monkeypatch):
    from huggingface_hub import constants

    with pytest.raises(ValueError, match="has no model hf://a/b/c"):
        ModelFiles("hf://a/b/c")
    with pytest.raises(ValueError, match="is not a folder"):
        ModelFiles("owner/name")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert ModelFiles(minilm.name).folder == minilm.folder
    with pytest.raises(ValueError, match=r"^[^\n]*could not be downloaded[^\n]*$"):
        ModelFiles("hf://owner/name")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"pip install '.\[pretrained\]'"):
        ModelFiles(minilm.name)
