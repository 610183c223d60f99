"""`Answerer`: a network and its vocabulary, for answering typed questions."""

import os
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_constraints.storage import check_new_folder
from nmn.grammar.reader import Reader, logic_vocabulary
from nmn.layouts import omissions
from nmn.layouts.candidates import LABEL_KINDS, LOGIC, Question, parse_questions
from nmn.layouts.layout import AND, COUNT, DESCRIBE, FIND, RELATE, Layout
from nmn.layouts.omissions import spelled
from nmn.layouts.phrases import check_question, split_words
from nmn.layouts.tables import list_nodes
from nmn.training import folders
from nmn.training.recipe import FAMILIES, Recipe
from nmn.training.vocabulary import NO_AND_YES, Answer, Vocabulary, collect_vocabulary
from nmn.world import World, stack_worlds


@dataclass(frozen=True)
class Reply:
    """The result of `Answerer.ask`.

    Attributes:
        answer: A label such as "yes" or "2", the names of a set of entities, or
            those of the question's options that hold. It is None for a refusal.
        layout: The chosen layout, such as "exists(find[city])", or "" if none fits.
        candidates: The probability of each layout, the most probable first.
        attentions: For each part of the chosen layout, after its inputs, one weight
            for each of the world's entities.
        not_understood: The words for which the question was refused.
        reason: What is wrong with those, if it is not just that they are unknown.
    """

    answer: str | list[str] | None
    layout: str
    candidates: dict[str, float]
    attentions: dict[str, np.ndarray]
    not_understood: list[str] = field(default_factory=list)
    reason: str = ""


class NotUnderstood(UserWarning):
    """Comes with a reply that has words in `not_understood`."""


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
        """Builds an untrained network for the words and answers of these examples.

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
        kind, labels = Vocabulary.kind_for(answers)
        _check_questions(questions, worlds)
        recipe = Recipe(modules, width=width, use_bias=True, passthrough=passthrough)
        if modules == LOGIC:
            recipe = replace(recipe, layouts=LOGIC)
            vocabulary = logic_vocabulary(questions, worlds)
        else:
            parsed = parse_questions(questions, kind, [w.names for w in worlds])
            vocabulary = collect_vocabulary(parsed, kind, labels)
        if passthrough and vocabulary.answers_sets:
            raise ValueError("`passthrough` needs answers that are labels, not sets.")
        like = stack_worlds(worlds[:1])
        if recipe.reads_relations and "relations" not in like:
            raise ValueError(
                f"`modules={modules!r}` needs worlds that have `relations`."
            )
        return cls(build_model(recipe, vocabulary, like), vocabulary, recipe.layouts)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Opens a folder from `save`, or from `--out`. The model is uncompiled."""
        vocabulary, layouts = folders.read_network(Path(folder))
        if not zipfile.is_zipfile(path := Path(folder, folders.MODEL)):
            raise ValueError(f"{path} is missing or cut short. Train or copy it again.")
        import keras

        import nmn.layers  # noqa: F401

        return cls(keras.saving.load_model(path), vocabulary, layouts)

    def objective(
        self, *, exact: bool = False, baseline: bool = False, entropy: float = 0.0
    ) -> dict[str, Any]:
        """Returns `loss` and `metrics` for `compile`. The default is plain REINFORCE.

        Args:
            exact: Take the expectation over all candidates, in place of a sample.
            baseline: Subtract the mean reward of the batch's other questions.
            entropy: The weight of a bonus for the entropy of the layouts.
        """
        from nmn.network.objective import LayoutLoss

        sets = self._vocabulary.answers_sets
        return LayoutLoss(sets, exact, baseline, entropy).with_accuracy()

    def encode(
        self,
        questions: Sequence[str],
        worlds: Sequence[World],
        answers: Sequence[Answer] | None = None,
    ) -> Any:
        """Returns the `x` of the model and of its export, or with `answers`, `(x, y)`.

        Without `answers`, a question that the export would misread is refused.
        """
        parsed, is_served = self._parse(questions, worlds), answers is None
        for text, question, world in zip(questions, parsed, worlds, strict=True):
            reply = self._screen(text, question)
            if is_served and question.options:
                reply = _refusal(["or"], "The export cannot name an option.")
            elif is_served and not reply and self._vocabulary.kind == LOGIC:
                in_doubt = question.presumed or question.candidates[1:]
                reply = self._run(text, question, world) if in_doubt else None
            needs_answer = is_served or not question.candidates
            if reply and reply.answer is None and needs_answer:
                raise ValueError(f"{_explain(text, reply)} Reword it, or leave it out.")
        x = self._inputs(parsed, worlds)
        if answers is None:
            return x
        _check_count("answers", answers, questions)
        y = self._vocabulary.encode_answers(answers, worlds)
        if y.ndim == 1 and (y < 0).any():
            unseen = f"{np.sum(y < 0)} answers, such as {answers[int(y.argmin())]!r}"
            problem = f"{unseen}, are not among the network's labels"
            effect = "They teach nothing, and count as wrong"
            warnings.warn(f"{problem}. {effect}.", stacklevel=2)
        return x, y

    def ask(self, question: str, world: World) -> Reply:
        """Runs the most probable layout, or refuses with a warning and no answer."""
        [parsed] = self._parse([question], [world])
        reply = self._screen(question, parsed) or self._run(question, parsed, world)
        if reply.answer is None:
            warnings.warn(_explain(question, reply), NotUnderstood, stacklevel=2)
        return reply

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `model.keras`, `saved_model/` and `network.json` to a new folder."""
        check_new_folder(Path(folder))
        folders.write_network(Path(folder), self.model, self._vocabulary, self._layouts)

    def _parse(
        self, questions: Sequence[str], worlds: Sequence[World]
    ) -> list[Question]:
        _check_questions(questions, worlds)
        if (kind := self._vocabulary.kind) == LOGIC:
            readers = {world: Reader(self._vocabulary, world) for world in set(worlds)}
            asked = zip(questions, worlds, strict=True)
            parsed = [readers[world].read(text) for text, world in asked]
        else:
            parsed = parse_questions(questions, kind, [w.names for w in worlds])
        return [question.narrowed(self._layouts) for question in parsed]

    def _screen(self, text: str, question: Question) -> Reply | None:
        """Returns a refusal if the network would make no use of some word."""
        vocabulary = self._vocabulary
        takes_wh = vocabulary.answers_sets or {*vocabulary.labels} - {*NO_AND_YES}
        words = [] if takes_wh else omissions.asking_words(text)
        words += [*omissions.signs(text), *question.left_out]
        if vocabulary.kind != LOGIC:
            parts = question.candidates[0].parts(FIND, RELATE, DESCRIBE)
            unknown = (part for part in parts if part.label not in vocabulary.words)
            lacking = [spelled(part.word) for part in unknown]
            unplaced = split_words(" ".join(question.unplaced))
            lacking += [word for word in unplaced if word not in vocabulary.tokens]
            # The halves of "isn't" are not named again.
            named = split_words(" ".join(words))
            words += [word for word in lacking if word not in named]
        return _refusal(words, question.reason) if words else None

    def _run(self, text: str, question: Question, world: World) -> Reply:
        from nmn.network.model import run_candidates

        readings, is_logic = question.candidates, self._vocabulary.kind == LOGIC
        claims = [claim for _, claim in (*question.presumed, *question.options)]
        layouts = (*readings, *claims)
        x = self._inputs([replace(question, candidates=layouts)], [world])
        scores, chances, attention = run_candidates(self.model, x)
        answers = {
            layout: self._decode(own, layout, world)
            for layout, own in zip(layouts, scores, strict=True)
        }
        order = np.argsort(-chances[: len(readings)], kind="stable")
        layout = readings[order[0]]
        nodes = dict(zip(list_nodes(layouts, is_logic), attention, strict=True))
        held = [words for words, claim in question.options if answers[claim] == "yes"]
        ranked = {str(readings[place]): float(chances[place]) for place in order}
        for part in layout.parts(AND):
            if part not in nodes:
                nodes[part] = np.prod([nodes[c] for c in part.conjuncts], axis=0)
        parts = [part for part in layout.walk() if part in nodes and not part.is_truth]
        shown = str(layout), ranked, {str(part): nodes[part] for part in parts}
        if doubt := self._doubt(text, question, layout, answers):
            return Reply(None, *shown, doubt.not_understood, doubt.reason)
        return Reply(held or answers[layout], *shown)

    def _doubt(
        self, text: str, question: Question, chosen: Layout, answers: dict[Layout, Any]
    ) -> Reply | None:
        """Returns a refusal if the other layouts' answers tell against the chosen."""
        false = [words for words, claim in question.presumed if answers[claim] == "no"]
        if false:
            return _refusal(false, "The world has none of those, or another number.")
        kind, readings = self._vocabulary.kind, question.candidates
        rivals = [one for one in readings if answers[one] != answers[chosen]]
        if rivals and kind == LOGIC:
            both = (f"{answers[one]} as {one}" for one in (chosen, rivals[0]))
            reason = f"It is ambiguous: the answer is {', and '.join(both)}."
            return _refusal([text], reason)
        if kind in LABEL_KINDS:
            # `describe` and the encoder read what the attention leaves out.
            words, given = split_words(text), split_words(answers[chosen])
            strays = omissions.offers_options(words) and not {*given} <= {*words}
            return _refusal(["or"], "It chose none of the options.") if strays else None
        full = next(one for one in readings if one.is_truth == chosen.is_truth)
        dropped = full in rivals and omissions.dropped_words(full, chosen)
        return _refusal(dropped) if dropped else None

    def _inputs(
        self, questions: Sequence[Question], worlds: Sequence[World]
    ) -> dict[str, np.ndarray]:
        names = [world.names for world in worlds]
        x = self._vocabulary.encode_questions(questions, names) | stack_worlds(worlds)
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


def _refusal(words: Sequence[str], reason: str = "") -> Reply:
    return Reply(None, "", {}, {}, list(dict.fromkeys(words)), reason)


def _explain(text: str, refusal: Reply) -> str:
    words = ", ".join(map(repr, refusal.not_understood))
    return f"{text!r} was not understood, because of {words}. {refusal.reason}".strip()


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
