"""Each setting in a model's files is followed, or refused by name."""

import json
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
from safetensors.numpy import load_file, save_file

import keras_constraints as kc
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.pretrained.vocabulary import read_tokenizer
from keras_constraints.sklearn import ConstrainedClassifier

PROMPTS, OPTIONS = "config_sentence_transformers.json", "tokenizer_config.json"
MODULES = [
    {"type": "Transformer", "path": ""},
    {"type": "Pooling", "path": "1_Pooling"},
]
TEXTS, LABELS = ["parcel where", "order", "refund", "money"], list("aabb")


@pytest.fixture
def folder(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "model")


def edit(path, change):
    if path.exists():
        change = json.loads(path.read_bytes()) | change
    path.write_text(json.dumps(change))


def added(number, content, **flags):
    token = dict.fromkeys(["single_word", "lstrip", "rstrip", "special"], False)
    return token | {"id": number, "content": content, "normalized": True} | flags


def vectors(folder, *texts):
    return kc.pretrained_encoder(folder)(tf.constant(texts)).numpy()


def test_a_prompt_a_width_and_a_case_are_followed(tiny_bert, folder):
    prompts = {"prompts": {"query": "hello "}, "default_prompt_name": "query"}
    edit(folder / PROMPTS, prompts | {"truncate_dim": 6})
    edit(folder / OPTIONS, {"do_lower_case": False})
    expected = vectors(tiny_bert, "hello parcel", "hello ?")[:, :6]
    np.testing.assert_allclose(vectors(folder, "parcel", "Parcel"), expected, atol=1e-6)


def test_shards_give_the_same_vectors(tiny_bert, folder):
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    places = {key: files[number % 2] for number, key in enumerate(weights)}
    for file in files:
        save_file(
            {k: v for k, v in weights.items() if places[k] == file}, folder / file
        )
    edit(folder / "model.safetensors.index.json", {"weight_map": places})
    np.testing.assert_array_equal(vectors(folder, "order"), vectors(tiny_bert, "order"))
    (folder / files[1]).unlink()
    with pytest.raises(ValueError, match=f"has no {files[1]}"):
        kc.pretrained_encoder(folder)


def test_added_tokens_are_those_of_the_hubs_tokenizer(minilm, tmp_path):
    described = minilm.json("tokenizer.json")
    contents = "zyntrex", "zyntrexol", "Covid-19", "exo2"
    described["added_tokens"] += [added(n, c) for n, c in enumerate(contents, 30522)]
    described["added_tokens"].append(added(30526, "QqQ", normalized=False))
    (tmp_path / "tokenizer.json").write_text(json.dumps(described))
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").touch()
    texts = ["my Zyntrex dose", "ZYNTRÉXOL azyntre\u0301xb", "COVID-19 covid - 19"]
    texts += ["QqQ qqq zyntrexo2 [SEP] [sep]"]
    reference = tokenizers.Tokenizer.from_file(tmp_path / "tokenizer.json").compile()
    expected = [one.ids for one in reference.encode_batch(texts, padding=None)]
    files = ModelFiles(tmp_path)
    found = read_tokenizer(files, 128, files.settings)(tf.constant(texts)).numpy()
    assert [ids[ids >= 0].tolist() for ids in found] == expected
    assert 30522 in found[0]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("modules.json", MODULES, "has no 1_Pooling/config.json"),
        ("modules.json", [{"type": "Transformer", "path": "0_BERT"}], "0_BERT"),
        ("config.json", {"is_decoder": True}, "is_decoder True in config.json"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("adapter_config.json", {"peft_type": "LORA"}, "adapter_config.json"),
        (OPTIONS, {"truncation_side": "left"}, "truncation_side 'left'"),
        (OPTIONS, {"tokenizer_class": "BertJapaneseTokenizer"}, "tokenizer_class"),
        (OPTIONS, {"additional_special_tokens": ["[E1]"]}, "additional_special"),
        ("sentence_bert_config.json", {"model_args": {"a": 1}}, "model_args"),
        (PROMPTS, {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Whitespace"}}, "pre_tokenizer"),
        ("tokenizer.json", {"pre_tokenizer": None}, "pre_tokenizer None"),
        ("tokenizer.json", {"post_processor": None}, "post_processor None"),
        ("tokenizer.json", {"truncation": {"direction": "Left"}}, "truncation"),
        ("tokenizer.json", {"added_tokens": [added(9, "a", single_word=True)]}, "word"),
        ("tokenizer.json", {"added_tokens": [added(62, "x")]}, "63 tokens .* for 62"),
    ],
)
def test_any_other_setting_is_refused_by_name(folder, file, change, message):
    edit(folder / file, change)
    with pytest.raises(ValueError, match=message):
        kc.pretrained_encoder(folder)


def test_a_wrong_revision_is_named(minilm):
    with pytest.raises(ValueError, match="has no revision 'v9' of a model hf://"):
        ModelFiles(f"{minilm.name}@v9")


def test_a_pickle_goes_on_with_the_settings_that_it_was_fitted_with(folder):
    model = ConstrainedClassifier(str(folder)).fit(TEXTS, LABELS)
    expected, stored = model.predict_proba(TEXTS), pickle.dumps(model)
    # Stored pickles, run folders and kept vectors hold this digest.
    assert ModelFiles(folder).digest.startswith("c384d45fe46557c9")
    edit(folder / PROMPTS, {"truncate_dim": 6})
    np.testing.assert_array_equal(pickle.loads(stored).predict_proba(TEXTS), expected)
    stored = pickle.dumps(model.fit(TEXTS, LABELS))
    assert model._texts.vectors(TEXTS).shape[1] == 6 + len(TEXTS)
    assert pickle.loads(stored).predict(TEXTS).tolist() == LABELS
    edit(folder / PROMPTS, {"truncate_dim": 8})
    with pytest.raises(ValueError, match="no longer the model that was fitted"):
        pickle.loads(stored).predict(TEXTS)


def test_a_digest_notices_an_edited_tokenizer(folder):
    stored = kc.pretrained_encoder(folder).digest
    assert kc.pretrained_encoder(folder, digest=stored).digest == stored
    model = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    ids = model["vocab"]
    ids["order"], ids["refund"] = ids["refund"], ids["order"]
    edit(folder / "tokenizer.json", {"model": model})
    with pytest.raises(ValueError, match="no longer the model that was fitted"):
        kc.pretrained_encoder(folder, digest=stored)
    of_weights = ModelFiles(folder).weights_digest
    assert kc.pretrained_encoder(folder, digest=of_weights).digest != stored


def test_half_an_emoji_is_answered(tiny_bert):
    model = ConstrainedClassifier(str(tiny_bert)).fit(
        [*TEXTS[:3], "money \ude00"], LABELS
    )
    assert model.predict(["parcel", "refund \ud83d"]).tolist() == ["a", "b"]
