"""Makes a `SubwordTokenizer` that does what a model's `tokenizer.json` describes."""

import base64
import os
import re
import string
import unicodedata
from typing import Any

from keras_constraints.pretrained import tokenizer
from keras_constraints.pretrained.files import SENTENCE_CONFIG, TOKENIZER, ModelFiles
from keras_constraints.pretrained.tokenizer import SubwordTokenizer

__all__ = ["load_tokenizer"]

# SentencePiece scores an unknown character this far below the rarest piece.
UNKNOWN_PENALTY = 10.0
# The hub's tokenizers compose a letter with its accents only up to this length.
MAX_CLUSTER_BYTES = 5
_IDEOGRAPH = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df"
    "\U0002a700-\U0002b81f\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]"
)


def load_tokenizer(name: str | os.PathLike[str], max_tokens: int) -> SubwordTokenizer:
    """Returns a pretrained model's layer from strings to ids, padded with -1."""
    files = ModelFiles(name)
    with files.reading(TOKENIZER):
        return read_tokenizer(files, max_tokens, files.settings)


def read_tokenizer(
    files: ModelFiles, max_tokens: int, settings: dict[str, Any] | None = None
) -> SubwordTokenizer:
    described, settings = files.json(TOKENIZER), settings or {}
    model, normalizer = described["model"], described["normalizer"] or {}
    normalizer = normalizer.get("normalizers", [normalizer])[0]
    normalizer |= settings.get("normalizer", {})
    if greedy := normalizer.get("type") == "BertNormalizer":
        replacements, unknown = _bert(normalizer), model["vocab"][model["unk_token"]]
        inner = re.compile(f"^ {re.escape(model['continuing_subword_prefix'])}(?=.)")
        pieces = {inner.sub("", f" {p}"): (n, 0.0) for p, n in model["vocab"].items()}
    elif normalizer.get("type") == "Precompiled" and "unk_id" in model:
        replacements, unknown = _sentencepiece(normalizer), model["unk_id"]
        scored = enumerate(model["vocab"])
        pieces = {p.replace("▁", " "): (number, score) for number, (p, score) in scored}
    else:
        raise files.unsupported("neither BERT's tokenizer nor SentencePiece's")
    if files.json(SENTENCE_CONFIG).get("do_lower_case"):
        lower = {c: c.lower() for c in map(chr, range(0x20000)) if c != c.lower()}
        replacements |= {c: replacements.get(new, new) for c, new in lower.items()}

    unknown_score = min(score for _, score in pieces.values()) - UNKNOWN_PENALTY
    added = sorted(described["added_tokens"], key=lambda t: -len(t["content"]))
    if len(added) > tokenizer.NUM_PLACEHOLDERS:
        raise files.unsupported(f"more than {tokenizer.NUM_PLACEHOLDERS} added tokens")
    for number, token in enumerate(added):
        pieces[f" {chr(tokenizer.FIRST_PLACEHOLDER + number)}"] = token["id"], 0.0
    longest = max(map(len, pieces))
    layer = SubwordTokenizer(
        greedy,
        num_pieces=len(pieces),
        longest_piece=longest,
        longest_word=model.get("max_input_chars_per_word", longest * max_tokens),
        replacements_shape=(len(replacements), max(map(len, replacements.values()))),
        unknown=unknown,
        ends=_ends(described["post_processor"]),
        special=[_pattern(token, replacements, settings) for token in added],
        max_tokens=max_tokens,
        prompt=settings.get("prompt", ""),
    )
    layer.set_tables(replacements, pieces, unknown_score)
    return layer


def _pattern(token: dict[str, Any], changes: dict[str, str], settings: Any) -> str:
    """Matches an added token. A normalized one matches all that normalizes alike."""
    if not (token["normalized"] and (token["special"] or "normalized" in settings)):
        return re.escape(token["content"])
    accents = r"\p{Mn}*" if changes.get("\N{COMBINING ACUTE ACCENT}") == "" else ""
    pattern = ""
    for form in filter(None, (changes.get(one, one) for one in token["content"])):
        alike = [form.strip() or form]
        alike += [old for old, new in changes.items() if new == form]
        pattern += f"(?:{'|'.join(map(re.escape, alike))}){accents}"
    return pattern


def _ends(processor: dict[str, Any]) -> list[int]:
    if "cls" in processor:
        return [processor["cls"][1], processor["sep"][1]]
    names = (processor["single"][end]["SpecialToken"]["id"] for end in (0, -1))
    return [processor["special_tokens"][name]["ids"][0] for name in names]


def _bert(options: dict[str, Any]) -> dict[str, str]:
    """Returns BERT's replacements. Spaces around one make it a word of its own."""
    lower, strip = options["lowercase"], options["strip_accents"]
    strip = lower if strip is None else strip

    def replace(character: str, category: str) -> str:
        if character in "\t\n\r" or category[0] == "Z":
            return " "
        if category[0] == "C" or character == "\ufffd":
            return "" if options["clean_text"] else character
        new = character
        if strip:
            parts = unicodedata.normalize("NFD", new)
            new = "".join([c for c in parts if unicodedata.category(c) != "Mn"])
        is_ideograph = options["handle_chinese_chars"] and _IDEOGRAPH.match(character)
        is_mark = new and unicodedata.category(new[0])[0] == "P"
        if is_ideograph or is_mark or (new and new in string.punctuation):
            return f" {new} "
        return new.lower() if lower else new

    # Beyond the fourth plane, only some invisible tags are assigned for public use.
    points = *range(0x40000), *range(0xE0000, 0xE01F0)
    categories = ((c, unicodedata.category(c)) for c in map(chr, points))
    assigned = (pair for pair in categories if pair[1] not in ("Cn", "Cs"))
    return {c: new for c, category in assigned if (new := replace(c, category)) != c}


def _sentencepiece(options: dict[str, Any]) -> dict[str, str]:
    """Returns the replacements of characters, and of letters with separate accents."""
    from sentencepiece import SentencePieceNormalizer, sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    compiled = base64.b64decode(options["precompiled_charsmap"])
    model.normalizer_spec.precompiled_charsmap = compiled
    rules = SentencePieceNormalizer(model_proto=model.SerializeToString()).Decompile()
    spaces = {c: " " for c in map(chr, range(0x3001)) if c.isspace()}
    short = ((old, new) for old, new in rules if len(old) <= tokenizer.LONGEST_CLUSTER)
    kept = {old: new for old, new in short if len(old.encode()) <= MAX_CLUSTER_BYTES}
    return spaces | kept
