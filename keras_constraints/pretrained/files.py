"""A text model's files, and which of their settings are implemented."""

import functools
import hashlib
import math
import os
import re
from typing import Any

from keras_constraints.storage.models import CONFIG, ModelFolder

TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
# Those that sentence-transformers adds.
MODULES, SENTENCE_CONFIG = "modules.json", "sentence_bert_config.json"
POOLING, _PROMPTS = "1_Pooling/config.json", "config_sentence_transformers.json"
_REMEDY = (
    "Give all the files of a BERT, DistilBERT, MPNet or XLM-RoBERTa model, such as "
    "hf://sentence-transformers/all-MiniLM-L6-v2, or compute the vectors yourself."
)
_OFF = "False|None"
_IMPLEMENTED = {
    CONFIG: {
        "hidden_act|activation": "gelu",
        "position_embedding_type": "absolute",
        "is_decoder|is_causal|(auto_map|quantization_config).*": _OFF,
    },
    "adapter_config.json": {"peft_type": _OFF},
    TOKENIZER: {
        r"truncation\.direction": "Right",
        r"added_tokens.*single_word|model\.byte_fallback": _OFF,
        # Later normalizers may only tidy spaces, which splitting makes moot.
        r"normalizer\.normalizers\.[1-9]\.type": "Strip|Replace",
        r"normalizer.*\.pattern\..*": r" \{2,\}",
        r"post_processor(\.type)?": "(Template|Bert|Roberta)Processing",
        r"post_processor\.single\.[0-2].*type_id": "0",
        r"post_processor\.single\.(1\.Special|[3-9]).*": "",
    },
    TOKENIZER_CONFIG: {
        "tokenizer_class": "(Bert|DistilBert|MPNet|XLMRoberta|PreTrained)Tokenizer"
        "(Fast)?|TokenizersBackend|None",
        "truncation_side": "right",
        "split_special_tokens|auto_map.*": _OFF,
    },
    MODULES: {r"0\.path": "", r"1\.path": "1_Pooling"},
    SENTENCE_CONFIG: {
        "max_seq_length|do_lower_case|unpad_inputs|(query|document)_length": ".*",
        "transformer_task": "feature-extraction",
        r"modality_config\.text\..*": "forward|last_hidden_state",
        "module_output_name": "token_embeddings",
        ".*": _OFF,
    },
    _PROMPTS: {"model_type": "SentenceTransformer"},
}
_WORDPIECE = {r"pre_tokenizer(\.type)?": "BertPreTokenizer"}
_UNIGRAM = {
    r"pre_tokenizer(\.type)?": "Sequence|Metaspace",
    r"pre_tokenizer\.pretokenizers\.0\.type": "WhitespaceSplit|Metaspace",
    r"pre_tokenizer.*\.type": "Metaspace",
    "(pre_tokenizer.*)?(add_prefix_space|split|prepend_scheme)": "True|always|None",
    "pre_tokenizer.*replacement": "▁",
}
# In `TOKENIZER_CONFIG`, these add tokens that `TOKENIZER` must have too.
_ADDED = r"added_tokens_decoder.*content|(additional|extra)_special_tokens\.\d+"
# And these override the options of BERT's normalizer.
_OVERRIDES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


class ModelFiles(ModelFolder):
    """Downloads a text model if need be. `name` is `hf://OWNER/NAME` or a folder."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        super().__init__(name, [*_IMPLEMENTED, POOLING], _REMEDY)
        self._required = self.path(CONFIG), self.path(TOKENIZER)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        for file, implemented in _IMPLEMENTED.items():
            self.require(file, implemented)
        if self.json(CONFIG).get("model_type") == "xlm-roberta":
            self.require(CONFIG, {"pad_token_id": "1"})  # Positions count from there.
        if len(self.json(MODULES)) > 1:
            self.path(POOLING)
        prompts = self.json(_PROMPTS)
        prompt = prompts.get("prompts", {}).get(prompts.get("default_prompt_name"))
        if prompt:
            self.require(POOLING, {"include_prompt": "True"})
        found = {"prompt": prompt, "truncate_dim": prompts.get("truncate_dim")}
        with self.reading(TOKENIZER):
            found |= self._tokenizer_settings()
        return {name: value for name, value in found.items() if value}

    @functools.cached_property
    def files_digest(self) -> str:
        others = TOKENIZER_CONFIG, MODULES, SENTENCE_CONFIG, POOLING
        paths = *self._required, *(self.folder / file for file in others)
        parts = [hashlib.sha256(p.read_bytes()).digest() for p in paths if p.exists()]
        parts.insert(len(self._required), bytes.fromhex(self.weights_digest))
        return hashlib.sha256(b"".join(parts)).hexdigest()

    @property
    def digest(self) -> str:
        """Identifies all that decides the model's vectors."""
        return self.with_settings(self.files_digest)

    def _tokenizer_settings(self) -> dict[str, Any]:
        described, options = self.json(TOKENIZER), self.json(TOKENIZER_CONFIG)
        vocabulary, added = described["model"]["vocab"], described["added_tokens"]
        if "merges" in described["model"]:
            raise self.unsupported("a byte-pair tokenizer")
        for file in TOKENIZER, TOKENIZER_CONFIG:
            self.require(file, _WORDPIECE if isinstance(vocabulary, dict) else _UNIGRAM)
        contents = "|".join(re.escape(token["content"]) for token in added)
        self.require(TOKENIZER_CONFIG, {_ADDED: contents})
        ids = {*(token["id"] for token in added), len(vocabulary) - 1}
        if max(ids) >= (rows := self.json(CONFIG).get("vocab_size", math.inf)):
            raise ValueError(
                f"{self.name} has {max(ids) + 1:,} tokens in {TOKENIZER}, but weights "
                f"for {rows:,}. Save it with its own tokenizer, or after calling "
                "`resize_token_embeddings`."
            )
        normalizer = described["normalizer"] or {}
        # The generic classes take the file as it is.
        is_generic = re.match("PreTr|Tok", options.get("tokenizer_class") or "")
        given = {new: options[old] for old, new in _OVERRIDES.items() if old in options}
        overrides = {k: v for k, v in given.items() if v != normalizer.get(k, v)}
        changed = None if is_generic else overrides
        normalized = any(t["normalized"] and not t["special"] for t in added)
        return {"normalizer": changed, "normalized": normalized}
