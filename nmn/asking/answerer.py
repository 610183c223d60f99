"""`Answerer`: a network and its vocabulary, for answering typed questions."""

import os
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_constraints.storage import check_new_folder
from nmn.asking.reply import Reply
from nmn.layouts.candidates import Question, parse_questions
from nmn.layouts.layout import AND, DESCRIBE, EXISTS, FIND, RELATE, Layout
from nmn.layouts.limits import missing_module
from nmn.layouts.phrases import check_question
from nmn.layouts.tables import list_nodes
from nmn.training import folders
from nmn.training.answers import Answer, describe_answers, encode_answers
from nmn.training.examples import encode_questions
from nmn.training.recipe import FAMILIES, Recipe
from nmn.training.vocabulary import NO_AND_YES, Vocabulary, collect_vocabulary
from nmn.world import World, stack_worlds


class Answerer:
    """Answers questions about worlds. Get one from `create` or `load`.

    Attributes:
        model: A functional Keras model. Its layer "question" is the question's
            encoder, at which `kc.ConstrainedModel.from_model` can cut it.
    """

    def __init__(self, model: Any, vocabulary: Vocabulary, layouts: str) -> None:
        self.model, self._vocabulary, self._layouts = model, vocabulary, layouts

    @classmethod
    def create(
        cls,
        questions: Sequence[str],
        worlds: Sequence[World],
        answers: Sequence[Answer],
        *,
        modules: str = "sigmoid",
        passthrough: bool = False,
        width: int = 64,
    ) -> Self:
        """An untrained network for the words and answers of these examples.

        Args:
            questions: In English.
            worlds: One for each question.
            answers: A label for each question. Or for each a collection of entity
                names, among which "yes" and "no" may stand as labels.
            modules: "softmax" for the published find and relate, "sigmoid" for the
                same with a score for each entity, or "linear" for those that read
                the world's relations.
            passthrough: Whether the question's encoding adds to the labels' logits.
            width: The size of the encoder, word vectors and hidden layers.
        """
        from nmn.network.model import build_model

        if modules not in FAMILIES:
            raise ValueError(f"`modules` must be in {FAMILIES}. Received: {modules!r}")
        kind, labels = describe_answers(answers)
        vocabulary = collect_vocabulary(_parse(questions, worlds, kind), kind, labels)
        if passthrough and vocabulary.answers_sets:
            raise ValueError("`passthrough` needs answers that are labels, not sets.")
        shapes = {name: a.shape for name, a in stack_worlds(worlds[:1]).items()}
        if modules == "linear" and "relations" not in shapes:
            raise ValueError("`modules='linear'` needs worlds that have `relations`.")
        recipe = Recipe(modules, width=width, use_bias=True, passthrough=passthrough)
        return cls(build_model(recipe, vocabulary, shapes), vocabulary, recipe.layouts)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Opens a folder from `save`, or from `--out`. The model is uncompiled."""
        vocabulary, layouts = folders.read_network(Path(folder))
        if not zipfile.is_zipfile(path := Path(folder, folders.MODEL)):
            raise ValueError(f"{path} is missing or cut short. Train or copy it again.")
        import keras

        import nmn.layers  # noqa: F401

        model = keras.saving.load_model(path)
        return cls(model, vocabulary, layouts)

    def objective(
        self, *, exact: bool = False, baseline: bool = False, entropy: float = 0.0
    ) -> dict[str, Any]:
        """The `loss` and `metrics` for `compile`. The default is plain REINFORCE.

        Args:
            exact: Take the expectation over all candidates, in place of a sample.
            baseline: Subtract the mean reward of the batch's other questions.
            entropy: The weight of a bonus for the entropy of the layouts.
        """
        from nmn.network.objective import objective

        return objective(self._vocabulary.answers_sets, exact, baseline, entropy)

    def encode(
        self,
        questions: Sequence[str],
        worlds: Sequence[World],
        answers: Sequence[Answer] | None = None,
    ) -> Any:
        """The `x` of the model and of its export, or with `answers`, `(x, y)`."""
        x = self._inputs(self._parse(questions, worlds), worlds)
        if answers is None:
            return x
        _check_count("answers", answers, questions)
        y = encode_answers(answers, worlds, self._vocabulary)
        if y.ndim == 1 and (y < 0).any():
            example = answers[int(y.argmin())]
            warnings.warn(
                f"{np.sum(y < 0)} answers, such as {example!r}, are not "
                "among the network's labels. They teach nothing, and count as wrong.",
                stacklevel=2,
            )
        return x, y

    def ask(self, question: str, world: World) -> Reply:
        """Runs the most probable layout. Warns of what it does not understand."""
        from nmn.network.model import serving_view

        [parsed] = self._parse([question], [world])
        outputs = serving_view(self.model)(self._inputs([parsed], [world]))
        answer, chances, attention = (
            outputs[name].numpy()[0] for name in ("answer", "layouts", "attention")
        )
        order = np.argsort(-chances, kind="stable")
        layout = parsed.candidates[order[0]]
        self._warn_of_unknown_words(layout)
        if lacking := missing_module(question, parsed):
            warnings.warn(
                f"No module expresses {lacking}, so the answer may be wrong.",
                stacklevel=2,
            )
        nodes = dict(zip(list_nodes(parsed.candidates), attention, strict=True))
        return Reply(
            self._decode(answer, layout, world),
            str(layout),
            {str(parsed.candidates[place]): float(chances[place]) for place in order},
            {
                str(part): np.prod([nodes[c] for c in part.conjuncts], axis=0)
                for part in layout.walk()
                if part in nodes or part.module == AND
            },
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `model.keras`, `saved_model/` and `network.json` to a new folder."""
        check_new_folder(Path(folder))
        folders.write_network(Path(folder), self.model, self._vocabulary, self._layouts)

    def _parse(
        self, questions: Sequence[str], worlds: Sequence[World]
    ) -> list[Question]:
        parsed = _parse(questions, worlds, self._vocabulary.kind)
        return [question.narrowed(self._layouts) for question in parsed]

    def _inputs(
        self, questions: Sequence[Question], worlds: Sequence[World]
    ) -> dict[str, np.ndarray]:
        names = [world.names for world in worlds]
        x = encode_questions(questions, self._vocabulary, names) | stack_worlds(worlds)
        for name, unit, axis in ("vectors", "features", 2), ("relations", "kinds", 1):
            found = x[name].shape[axis] if name in x else 0
            wanted = self.model.input.get(name)
            if wanted is not None and found != wanted.shape[axis]:
                raise ValueError(
                    f"The world's {name} have {found} {unit}, and the network's "
                    f"{wanted.shape[axis]}. Pass a world like those it was trained on."
                )
        return {name: x[name] for name in self.model.input}

    def _decode(self, scores: np.ndarray, layout: Layout, world: World) -> Any:
        if not self._vocabulary.answers_sets:
            return self._vocabulary.labels[scores.argmax()]
        truth, entities = np.split(scores, [len(NO_AND_YES)])
        if layout.module == EXISTS:
            return NO_AND_YES[truth.argmax()]
        return list(map(world.name, np.flatnonzero(entities > 0.5).tolist()))

    def _warn_of_unknown_words(self, layout: Layout) -> None:
        parts = (p for p in layout.walk() if p.module in (FIND, RELATE, DESCRIBE))
        if unknown := {p.label for p in parts} - self._vocabulary.word_ids.keys():
            warnings.warn(
                f"The network does not know {', '.join(sorted(unknown))}, so its "
                "answer is a guess.",
                stacklevel=3,
            )


def _parse(questions: Sequence[str], worlds: Sequence[World], kind: Any) -> list[Any]:
    """Questions whose worlds have the same names are parsed together."""
    if isinstance(questions, str) or not len(questions):
        raise ValueError(
            f"`questions` must be a list of texts. Received: {questions!r}"
        )
    if isinstance(worlds, World):
        raise TypeError("`worlds` must be a list. Repeat the world for each question.")
    _check_count("worlds", worlds, questions)
    pairs = [(world.names, text) for world, text in zip(worlds, questions, strict=True)]
    texts: dict[tuple[str, ...], list[str]] = {}
    for names, text in pairs:
        check_question(text)
        texts.setdefault(names, []).append(text)
    parsed = {
        names: iter(parse_questions(t, names, kind)) for names, t in texts.items()
    }
    return [next(parsed[names]) for names, _ in pairs]


def _check_count(name: str, values: Sequence[Any], questions: Sequence[str]) -> None:
    if len(values) != len(questions):
        raise ValueError(
            f"`{name}` has {len(values)} entries for {len(questions)} questions. "
            "Give one for each."
        )
