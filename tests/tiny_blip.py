"""A generated BLIP with random weights, in the hub's layout.

Run this file where `transformers` is installed to write `tiny_blip.json`: what that
library answers with these weights.
"""

import json
import string
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

REFERENCE = Path(__file__).with_suffix(".json")
QUESTIONS = ["What colour is it?", "Is it", "Name the colour, is it red or a zebra?"]
WORDS = ["what", "colour", "is", "it", "name", "the", "or", "red", "green", "blue"]
PIECES = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "?", ",", "-"),
    *(prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase),
]
WIDTH, INNER, BLOCKS, SIZE, PATCH = 16, 24, 2, 32, 8
START, END = len(PIECES), PIECES.index("[SEP]")


def make_blip(folder, seed=0):
    folder.mkdir()
    sizes = {"hidden_size": WIDTH, "intermediate_size": INNER, "hidden_act": "gelu"}
    sizes |= {"num_hidden_layers": BLOCKS, "num_attention_heads": 2}
    text = {"vocab_size": START + 2, "bos_token_id": START, "sep_token_id": END}
    text |= {"max_position_embeddings": 32, "encoder_hidden_size": WIDTH}
    vision = {"image_size": SIZE, "patch_size": PATCH}
    normalizer = ["lowercase", "clean_text", "handle_chinese_chars"]
    for name, content in {
        "config": {
            "model_type": "blip",
            "architectures": ["BlipForQuestionAnswering"],
            "text_config": {**sizes, **text, "layer_norm_eps": 1e-12},
            "vision_config": {**sizes, **vision, "layer_norm_eps": 1e-5},
        },
        "preprocessor_config": {
            "image_mean": [0.5, 0.45, 0.4],
            "image_std": [0.25, 0.26, 0.27],
            "size": {"height": SIZE, "width": SIZE},
        },
        "tokenizer": {
            "added_tokens": [],
            "normalizer": {"type": "BertNormalizer", "strip_accents": None}
            | dict.fromkeys(normalizer, True),
            "post_processor": {"cls": ["[CLS]", 2], "sep": ["[SEP]", END]},
            "model": {
                "unk_token": "[UNK]",
                "continuing_subword_prefix": "##",
                "vocab": {piece: number for number, piece in enumerate(PIECES)},
            },
        },
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    save_file(_weights(seed), folder / "model.safetensors")
    return folder


def picture():
    pixels = np.random.RandomState(1).randint(0, 256, (6, 8, 3), "uint8")
    return Image.fromarray(pixels).resize((48, 36), Image.Resampling.NEAREST)


def _weights(seed):
    norm, square, wide, narrow = [WIDTH], [WIDTH] * 2, [INNER, WIDTH], [WIDTH, INNER]
    head, eye = "text_decoder.cls.predictions", "vision_model.embeddings"
    parts = {f"{head}.transform.dense": square, f"{head}.transform.LayerNorm": norm}
    parts[f"{eye}.patch_embedding"] = [WIDTH, 3, PATCH, PATCH]
    parts["vision_model.post_layernorm"] = norm
    tables = {f"{eye}.class_embedding": [1, 1, WIDTH], f"{head}.bias": [START + 2]}
    tables[f"{eye}.position_embedding"] = [1, (SIZE // PATCH) ** 2 + 1, WIDTH]
    vit = {"self_attn.qkv": [3 * WIDTH, WIDTH], "self_attn.projection": square}
    vit |= {"mlp.fc1": wide, "mlp.fc2": narrow}
    vit |= {"layer_norm1": norm, "layer_norm2": norm}
    bert = {"intermediate.dense": wide, "output.dense": narrow}
    for kind in "attention.", "crossattention.":
        names = "self.query", "self.key", "self.value", "output.dense"
        bert |= {kind + name: square for name in names}
        bert[f"{kind}output.LayerNorm"] = bert["output.LayerNorm"] = norm
    stacks = {"vision_model.encoder.layers": vit}
    for prefix in "text_encoder", "text_decoder.bert":
        stacks[f"{prefix}.encoder.layer"] = bert
        parts[f"{prefix}.embeddings.LayerNorm"] = norm
        tables[f"{prefix}.embeddings.word_embeddings.weight"] = [START + 2, WIDTH]
        tables[f"{prefix}.embeddings.position_embeddings.weight"] = [32, WIDTH]
    for prefix, block in stacks.items():
        parts |= {f"{prefix}.{n}.{k}": block[k] for n in range(BLOCKS) for k in block}
    # Unlike a Generator's, this stream never changes.
    random = np.random.RandomState(seed)
    weights = {name: random.normal(0, 0.5, shape) for name, shape in tables.items()}
    for name, shape in parts.items():
        spread = 0.1 if shape is norm else np.prod(shape[1:]) ** -0.5
        weights[f"{name}.weight"] = random.normal(shape is norm, spread, shape)
        weights[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
    # Answers end after various numbers of tokens, and have no special ones.
    weights[f"{head}.bias"][[0, 1, 2, 4, START, START + 1]] = -20
    weights[f"{head}.bias"][END] += 4
    return {name: values.astype("float32") for name, values in weights.items()}


def _reference(folder):
    """Completes each of the five likeliest first tokens, with no cache or batch."""
    import torch
    import transformers

    torch.set_grad_enabled(False)
    model = transformers.BlipForQuestionAnswering.from_pretrained(folder).eval()
    resize = transformers.BlipImageProcessorPil.from_pretrained(folder)
    tokenizer = transformers.BertTokenizer({p: n for n, p in enumerate(PIECES)})
    seen = model.vision_model(**resize(picture(), return_tensors="pt"))[0]
    found = {}
    for question in QUESTIONS:
        ids = tokenizer(question, return_tensors="pt").input_ids
        states = model.text_encoder(ids, encoder_hidden_states=seen)[0]

        def scores(tokens, states=states):
            ids = torch.tensor([[START, *tokens]])
            logits = model.text_decoder(ids, encoder_hidden_states=states).logits
            return logits[0, -1].log_softmax(0)

        found[question] = []
        for first in [n for n in scores([]).topk(6).indices.tolist() if n != END][:5]:
            tokens, total = [first], scores([])[first]
            while tokens[-1] != END and len(tokens) < 10:
                gain, best = scores(tokens).max(0)
                tokens, total = [*tokens, int(best)], total + gain
            text = " ".join(PIECES[token] for token in tokens if token != END)
            found[question].append([text, round(float(total), 5)])
    return {"transformers": transformers.__version__, "answers": found}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        reference = _reference(make_blip(Path(scratch, "blip")))
    REFERENCE.write_text(json.dumps(reference) + "\n")
