"""Times BLIP's answers beside those of `transformers`, which must be installed.

Each round takes a new photograph with 28 to 34 questions, from its file to the
answers. We write five answers to a question, and `transformers` writes one. Unlike
the job "blip" of `speed`, this leaves out loading. Run it with `python -m`.
"""

import argparse
import copy
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gqa.api import Answerer, open_picture
from gqa.formats import read_questions
from gqa.photographs.backbone import DEFAULT_BACKBONE

# So many questions are asked one at a time, and their time is scaled to all.
ASKED_ALONE = 3


def show(label: str, values: np.ndarray) -> None:
    low, middle, high = np.percentile(values, [0, 50, 100])
    print(f"{label}: {middle:.2f} ({low:.2f} to {high:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="GQA's, as ID.jpg")
    parser.add_argument("questions", type=Path, help="any file that `predict` takes")
    parser.add_argument("--bfloat16", action="store_true", help="time that too")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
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
    clock = time.process_time if args.cpu_time else time.perf_counter
    seconds = {rival: np.zeros(args.rounds) for rival in rivals}
    for number in range(args.rounds + 1):
        for rival, run in rivals.items():
            start = clock()
            run(number)
            # Round 0 loads and compiles, and the last round overwrites it.
            seconds[rival][number - 1] = clock() - start
    counts = np.array([len(texts) for _, texts in work[1 : args.rounds + 1]])
    seconds["transformers, one at a time"] *= counts / ASKED_ALONE
    for rival, times in seconds.items():
        show(f"{rival}, seconds for a photograph", times)
        if rival.startswith("transformers"):
            for own in (one for one in seconds if one.startswith("ours")):
                show(f"    times as long as {own}", times / seconds[own])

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


if __name__ == "__main__":
    main()
