"""`Answerer`: a network and its vocabulary, for answering typed questions."""

import os
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_constraints.storage import check_new_folder
from nmn.asking.reply import Reply
from nmn.layouts.candidates import LABEL_KINDS, LOGIC, Question
from nmn.layouts.layout import AND, COUNT, DESCRIBE, FIND, RELATE, Layout
from nmn.layouts.omissions import asking_words, dropped_words, spelled
from nmn.layouts.phrases import check_question, split_words
from nmn.layouts.programs import list_steps
from nmn.layouts.tables import list_nodes
from nmn.training import folders
from nmn.training.answers import Answer, describe_answers, encode_answers
from nmn.training.examples import encode_questions
from nmn.training.readings import logic_vocabulary, parse_in_worlds, read_questions
from nmn.training.recipe import FAMILIES, Recipe
from nmn.training.vocabulary import NO_AND_YES, Vocabulary, collect_vocabulary
from nmn.world import World, stack_worlds

_NO_REPLY = Reply(None, "", {}, {})


class NotUnderstood(UserWarning):
    """Comes with a reply that has words in `not_understood`."""


class Answerer:
    """Answers questions about worlds. Get one from `create` or `load`.

    Attributes:
        model: A functional Keras model. Its layer "question" is the question's
            encoder, at which `kc.ConstrainedModel.from_model` can cut it.
    """

    def __init__(
        self, model: Any, vocabulary: Vocabulary, layouts: str, refuses: bool = True
    ) -> None:
        self.model, self._vocabulary, self._layouts = model, vocabulary, layouts
        self._refuses = refuses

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
                the world's relations. "logic" reads them too, and adds not, or, all
                and counting; its answers are sets, yes, no and counts such as "2".
            passthrough: Whether the question's encoding adds to the labels' logits.
            width: The size of the encoder, word vectors and hidden layers.
        """
        from nmn.network.model import build_model

        if modules not in (families := (*FAMILIES, LOGIC)):
            raise ValueError(f"`modules` must be in {families}. Received: {modules!r}")
        kind, labels = describe_answers(answers)
        _check_questions(questions, worlds)
        recipe = Recipe(modules, width=width, use_bias=True, passthrough=passthrough)
        if modules == LOGIC:
            recipe = replace(recipe, layouts=LOGIC)
            vocabulary = logic_vocabulary(questions, worlds)
        else:
            parsed = parse_in_worlds(questions, worlds, kind)
            vocabulary = collect_vocabulary(parsed, kind, labels)
        if passthrough and vocabulary.answers_sets:
            raise ValueError("`passthrough` needs answers that are labels, not sets.")
        shapes = {name: a.shape for name, a in stack_worlds(worlds[:1]).items()}
        if recipe.reads_relations and "relations" not in shapes:
            raise ValueError(
                f"`modules={modules!r}` needs worlds that have `relations`."
            )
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
        return cls(model, vocabulary, layouts, folders.refuses(Path(folder)))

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
        parsed = self._parse(questions, worlds)
        for text, question in zip(questions, parsed, strict=True):
            if not question.candidates:
                raise ValueError(
                    f"{text!r} was not understood, because of "
                    f"{question.left_out[0]!r}. Reword it, or leave it out."
                )
        x = self._inputs(parsed, worlds)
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
        """Runs the most probable layout, or refuses with a warning and no answer."""
        [parsed] = self._parse([question], [world])
        reply = self._run(parsed, world) if parsed.candidates else _NO_REPLY
        # The halves of "isn't" are not named again.
        named = split_words(" ".join(parsed.left_out))
        others = (word for word in reply.not_understood if word not in named)
        asking = asking_words(question) if self._vocabulary.answers_only_truth else []
        words = list(dict.fromkeys([*asking, *parsed.left_out, *others]))
        for relation in parsed.misfits:
            warnings.warn(
                f"In this world, {spelled(relation)!r} never links such things, so the "
                "question may have been misread.",
                stacklevel=2,
            )
        if not words:
            return reply
        guesses = not self._refuses
        warnings.warn(
            f"{question!r} was not understood, because of {', '.join(map(repr, words))}"
            + (", so the answer may be wrong." if guesses else "."),
            NotUnderstood,
            stacklevel=2,
        )
        answer = reply.answer if guesses else None
        return replace(reply, answer=answer, not_understood=words)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `model.keras`, `saved_model/` and `network.json` to a new folder."""
        check_new_folder(Path(folder))
        folders.write_network(Path(folder), self.model, self._vocabulary, self._layouts)

    def _parse(
        self, questions: Sequence[str], worlds: Sequence[World]
    ) -> list[Question]:
        _check_questions(questions, worlds)
        parsed = read_questions(questions, worlds, self._vocabulary)
        return [question.narrowed(self._layouts) for question in parsed]

    def _run(self, question: Question, world: World) -> Reply:
        from nmn.network.model import run_candidates

        layouts, is_logic = question.candidates, self._vocabulary.kind == LOGIC
        x = self._inputs([question], [world])
        scores, chances, attention = run_candidates(self.model, x)
        answers = list(map(self._decode, scores, layouts, [world] * len(layouts)))
        order = np.argsort(-chances, kind="stable")
        layout, answer = layouts[order[0]], answers[order[0]]
        steps = (list_steps if is_logic else list_nodes)(layouts)
        nodes = dict(zip(steps, attention, strict=True))
        if is_logic:
            _warn_of_other_readings(layouts, answers)
        return Reply(
            answer,
            str(layout),
            {str(layouts[place]): float(chances[place]) for place in order},
            {
                str(part): nodes[part]
                if part in nodes
                else np.prod([nodes[c] for c in part.conjuncts], axis=0)
                for part in layout.walk()
                if (part in nodes or part.module == AND) and not part.is_truth
            },
            [] if is_logic else self._doubts(layouts, answers, order[0]),
        )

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
        if layout.is_truth:
            return NO_AND_YES[truth.argmax()]
        names = list(map(world.name, np.flatnonzero(entities > 0.5).tolist()))
        return str(len(names)) if layout.module == COUNT else names

    def _doubts(
        self, layouts: Sequence[Layout], answers: Sequence[Any], chosen: int
    ) -> list[str]:
        """The words that the network lacks, or that its scorer left out to effect."""
        layout, known = layouts[chosen], self._vocabulary.word_ids
        parts = (p for p in layout.walk() if p.module in (FIND, RELATE, DESCRIBE))
        has_labels = self._vocabulary.kind in LABEL_KINDS
        unknown = [part for part in parts if part.label not in known]
        if unknown and not (self._refuses and not has_labels):
            warnings.warn(
                f"The network does not know {', '.join(p.label for p in unknown)}, so "
                "its answer is a guess.",
                stacklevel=4,
            )
        # With labels, `describe` and the encoder read what the attention leaves out.
        if has_labels:
            return []
        full = [c.is_truth for c in layouts].index(layout.is_truth)
        same = answers[full] == answers[chosen]
        dropped = [] if same else dropped_words(layouts[full], layout)
        return [*(spelled(part.word) for part in unknown), *dropped]


def _warn_of_other_readings(layouts: Sequence[Layout], answers: Sequence[Any]) -> None:
    for place, (layout, answer) in enumerate(zip(layouts, answers, strict=True)):
        if place and answer not in answers[:place]:
            warnings.warn(
                f"The question is ambiguous. Read as {layout}, its answer is {answer}.",
                stacklevel=4,
            )


def _check_questions(questions: Sequence[str], worlds: Sequence[World]) -> None:
    if isinstance(questions, str) or not len(questions):
        raise ValueError(
            f"`questions` must be a list of texts. Received: {questions!r}"
        )
    if isinstance(worlds, World):
        raise TypeError("`worlds` must be a list. Repeat the world for each question.")
    _check_count("worlds", worlds, questions)
    for text in questions:
        check_question(text)


def _check_count(name: str, values: Sequence[Any], questions: Sequence[str]) -> None:
    if len(values) != len(questions):
        raise ValueError(
            f"`{name}` has {len(values)} entries for {len(questions)} questions. "
            "Give one for each."
        )
