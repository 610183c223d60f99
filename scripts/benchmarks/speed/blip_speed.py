"""Times BLIP's answers beside those of `transformers`, which must be installed.

Each round takes a new photograph with 28 to 34 questions, from its file to the
answers. We write five answers to a question, and `transformers` writes one.
"""

import argparse
import copy
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gqa.api import Answerer, open_picture
from gqa.formats import read_questions
from gqa.photographs.backbone import DEFAULT_BACKBONE
from scripts.benchmarks.common import timing

# So many questions are asked one at a time, and their time is scaled to all.
ASKED_ALONE = 3


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", type=Path, help="GQA's, as ID.jpg")
    parser.add_argument("questions", type=Path, help="any file that `predict` takes")
    parser.add_argument("--bfloat16", action="store_true", help="time that too")
    timing.add_options(parser)
    args = parser.parse_args()
    import torch
    from transformers import BlipForQuestionAnswering, BlipProcessor

    by_photo = defaultdict(list)
    for _, one in read_questions(args.questions):
        by_photo[args.images / f"{one.image}.jpg"].append(one.question)
    work = [(p, qs) for p, qs in by_photo.items() if 28 <= len(qs) <= 34 and p.exists()]
    name = DEFAULT_BACKBONE.removeprefix("hf://")
    processor = BlipProcessor.from_pretrained(name)
    model = BlipForQuestionAnswering.from_pretrained(name).eval()
    answerer = Answerer(DEFAULT_BACKBONE)

    def generate(model: Any, photo: Path, texts: list[str], **options: Any) -> Any:
        # One picture is broadcast to all questions, so it is encoded only once.
        inputs = processor(
            open_picture(photo), texts, padding=True, return_tensors="pt"
        )
        with torch.inference_mode():
            return model.generate(
                **inputs.to(model.dtype), max_new_tokens=10, **options
            )

    def one_at_a_time(number: int) -> None:
        photo, texts = work[number]
        for text in texts[:ASKED_ALONE]:
            generate(model, photo, [text])

    def each_round(answer: Any) -> Any:
        return lambda number: answer(*work[number])

    rivals = {
        "ours": each_round(answerer.ask),
        "transformers, one at a time": one_at_a_time,
        "transformers, batched": each_round(partial(generate, model)),
    }
    if args.bfloat16:
        narrow = copy.deepcopy(model).to(torch.bfloat16)
        rivals["ours, bfloat16"] = each_round(Answerer(DEFAULT_BACKBONE, True).ask)
        rivals["transformers, batched, bfloat16"] = each_round(
            partial(generate, narrow)
        )
    seconds = timing.take_turns(rivals, args.rounds, args.cpu_time)
    counts = np.array([len(texts) for _, texts in work[1 : args.rounds + 1]])
    seconds["transformers, one at a time"] *= counts / ASKED_ALONE
    for rival, times in seconds.items():
        timing.show(f"{rival}, seconds for a photograph", times)
        if rival.startswith("transformers"):
            for own in (one for one in seconds if one.startswith("ours")):
                timing.show(f"    times as long as {own}", times / seconds[own], ".1f")

    photo, texts, gaps = *work[0], []
    for text, reply in zip(
        texts[:ASKED_ALONE], answerer.ask(photo, texts), strict=False
    ):
        found = generate(
            model, photo, [text], output_scores=True, return_dict_in_generate=True
        )
        answer = processor.decode(found.sequences[0], skip_special_tokens=True)
        score = np.prod([float(step[0].softmax(0).max()) for step in found.scores])
        gaps.append(abs(dict([reply[:2], *reply.runners_up])[answer] - score))
    assert max(gaps) < 1e-3, gaps
    print(f"The scores of their answers differ from ours by at most {max(gaps):.1g}")
