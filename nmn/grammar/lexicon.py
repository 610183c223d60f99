"""Finds the names, categories and relations among a question's words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nmn.grammar import morphology, relations
from nmn.grammar.chart import GRAMMAR_WORDS, Leaves, Match, phrase_ends
from nmn.grammar.meanings import Nominal, Vague
from nmn.grammar.morphology import can_be, is_plural, lemmas, spellings, split_clauses
from nmn.grammar.relations import LOCATIVES, PARTICLES, PREPOSITIONS, Relation
from nmn.grammar.rules.nouns import EXCEPT
from nmn.layouts.layout import EVERYTHING, INVERSE, find, invert, lookup, relate
from nmn.layouts.phrases import name_key, split_words, word_list
from nmn.training.vocabulary import Vocabulary

_NUMBERS = word_list("""
    zero one two three four five six seven eight nine ten eleven twelve thirteen
    fourteen fifteen sixteen seventeen eighteen nineteen twenty
""")
_EMPTY_NOUNS = {"thing", "place", "entity", "object", "item", "location"}
_EMPTY_PHRASES = (
    "please|also|currently|actually|really|altogether|overall|in_total|at_all|if_any"
    "|in_the_world|in_this_world|on_the_map|anywhere|somewhere|too"
)
_HAVING = "have|has|had|got|have_got|has_got|contain|contains|include|includes|home_to"
_HAVING += "|possess|possesses|host|hosts|hold|holds"
_BELONGING = "part_of|a_part_of|belong_to|belongs_to|belonging_to|inside_of"
_BELONGING += "|contained_in"
_EXCEPTING = f"{EXCEPT}|same|but"
_BEFORE_PREDICATES = set(word_list("lack exist count share never both either neither"))
# No find or relate can mean these, so they are never learned as words.
_NEVER_LEARNED = {"most", "least", "fewest", "many", "few", "much", "half", "minus"}
_LONGEST_PHRASE, _NEW_WORD_COST = 4, 6.0
Leaf = tuple[str, Match]


class Lexicon:
    """The words that a network has modules for, and the names of one world.

    Args:
        learning: Whether any other word may be taken for a new one of these.
    """

    def __init__(
        self, names: Sequence[str], vocabulary: Vocabulary, learning: bool
    ) -> None:
        self.learning, synonyms = learning, vocabulary.synonyms
        self.relations, taught = list[Relation](), list[Relation]()
        for relation in map(relations.read_relation, vocabulary.words_of("relate")):
            word = relation.word.removesuffix(INVERSE)
            if meant := synonyms.get(relate(word, EVERYTHING).label):
                meant = meant if word == relation.word else invert(meant)
                taught.append(replace(relation, word=meant))
            else:
                self.relations.append(relation)
        self._names: dict[tuple[str, ...], str] = {}
        for name in names:
            words = tuple(word for clause in split_clauses(name) for word in clause)
            self._names[words] = name_key(name)
            if words[0] == "the" and words[1:]:
                self._names.setdefault(words[1:], name_key(name))
        self._categories = [
            (find(synonyms.get(find(c).label, c)), spellings(split_words(c), "noun"))
            for c in vocabulary.words_of("find")
        ]
        known = relations.with_other_words([*self.relations, *taught])
        self._phrases = [(spellings(one.head, "verb"), one) for one in known]

    def split(self, text: str) -> tuple[list[str], Leaves]:
        """Returns the words that matter, and what the grammar may take each for."""
        words, commas = self._words(text)
        leaves: dict[tuple[str, int], list[Match]] = defaultdict(list)
        for start in range(len(words)):
            for symbol, match in self._known(words, start):
                leaves[symbol, start].append(match)
        for start, match in list(_pronouns(words, leaves)):
            leaves["NAME", start].append(match)
        for start in uncovered(words, leaves) if self.learning else ():
            for symbol, match in _new_word(words, start):
                leaves[symbol, start].append(match)
        for place in commas:
            leaves["COMMA", place].append(Match(place, True))
        for place, word in enumerate(words):
            is_verb = any((s, place) in leaves for s in ("RELATION", "HAVE", "LIGHT"))
            if is_verb or lemmas(word, "verb") & _BEFORE_PREDICATES:
                leaves["VERB", place].append(Match(place, True))
        return words, leaves

    def _words(self, text: str) -> tuple[list[str], set[int]]:
        """Returns the words and the places of commas. A name counts as one word."""
        clauses = split_clauses(text)
        rest = [(w, not place) for c in clauses for place, w in enumerate(c)]
        words, commas = list[str](), set()
        while rest:
            ahead = [word for word, _ in rest]
            names = (n for n in self._names if tuple(ahead[: len(n)]) == n)
            name = max(names, key=len, default=())
            empty = next(phrase_ends(_EMPTY_PHRASES, ahead, 0), 0)
            if rest[0][1] and words:
                commas.add(len(words))
            if name or not empty:
                words.append(" ".join(name) or ahead[0])
            del rest[: len(name) or empty or 1]
        return words, commas

    def _known(self, words: list[str], start: int) -> Iterator[Leaf]:
        word, after = words[start], start + 1
        if key := self._names.get(tuple(word.split())):
            yield "NAME", Match(after, lookup(key))
        if word in _NUMBERS or (word.isdecimal() and len(word) < 7):
            number = _NUMBERS.index(word) if word in _NUMBERS else int(word)
            yield "NUMBER", Match(after, number)
        # Without an exception, "other" refers to something that the question omits.
        excepts = (phrase_ends(_EXCEPTING, words, k) for k in range(len(words)))
        if word in ("other", "else") and any(map(any, excepts)):
            yield "OTHER", Match(after, True)
        ends = range(after, min(start + _LONGEST_PHRASE, len(words)) + 1)
        own = [leaf for end in ends for leaf in self._of_the_world(words, start, end)]
        yield from own
        yield from self._general(words, start, {symbol for symbol, _ in own})

    def _of_the_world(self, words: list[str], start: int, end: int) -> Iterator[Leaf]:
        phrase = words[start:end]
        plural, as_noun = any(map(is_plural, phrase)), spellings(phrase, "noun")
        for category, forms in self._categories:
            if forms & as_noun:
                yield "NOUN", Match(end, Nominal(category, plural))
        sided = phrase[:2] in (["to", "the"], ["on", "the"])
        is_direction = sided and "".join(phrase[2:]) in relations.DIRECTIONS
        head = phrase[2:] if is_direction else phrase
        forms = spellings(head, "verb") | spellings(head, "noun")
        for relation in (r for own, r in self._phrases if own & forms):
            is_preposition = relation.is_one_of(PREPOSITIONS)
            if head == ["nearby"]:
                yield "NEARBY", Match(end, relation.word)
            if not is_preposition and relation.particle in ("", "of"):
                role = Nominal(relate(relation.word, EVERYTHING), plural)
                yield "ROLE", Match(end, role)
            for particle in {"", *words[end : end + 1]} & {"", *PARTICLES}:
                if completed := relation.completed_by(particle):
                    match = Match(end + bool(particle), *completed)
                    follows = is_preposition or particle in ("by", "than", "of")
                    yield from _uses(match, follows or head[0].endswith(("ing", "ed")))
                    if relation.is_one_of([*LOCATIVES, "near"]):
                        yield "PLACING", match

    def _general(self, words: list[str], start: int, taken: set[str]) -> Iterator[Leaf]:
        """Matches words for things, places and having, unless the world uses them."""
        word, after = words[start], start + 1
        is_empty = lemmas(word, "noun") & _EMPTY_NOUNS or word == "ones"
        if "NOUN" not in taken and is_empty:
            yield "NOUN", Match(after, Nominal(EVERYTHING, is_plural(word)))
        if word == "of":
            yield "OF", Match(after, invert(Vague.HAVE + word))
        if word in ("with", "having", "containing"):
            yield "WITH", Match(after, Vague.HAVE + word)
        for end in phrase_ends(_HAVING, words, start):
            yield "HAVE", Match(end, Vague.HAVE + word, float("RELATION" in taken))
        if lemmas(word, "verb") & relations.LIGHT_VERBS:
            yield "LIGHT", Match(after, True, 2.0 * ("RELATION" in taken))
        if "RELATION" in taken:
            return
        for end in phrase_ends("to_be_found", words, start):
            yield "LIGHT", Match(end, True)
        for end in phrase_ends(_BELONGING, words, start):
            yield from _uses(Match(end, invert(Vague.HAVE + word)), True)
        if word in LOCATIVES and any(relation.location for relation in self.relations):
            yield from _uses(Match(after, Vague.INSIDE + word), True)
            yield "PLACING", Match(after, Vague.INSIDE + word)


def uncovered(words: Sequence[str], leaves: Leaves) -> list[int]:
    """Lists the positions of the words that neither the lexicon nor the grammar has."""
    spans = ((start, m.end) for (_, start), found in leaves.items() for m in found)
    covered = {place for start, end in spans for place in range(start, end)}
    known = GRAMMAR_WORDS - PREPOSITIONS
    return [k for k, word in enumerate(words) if k not in covered and word not in known]


def _pronouns(words: list[str], leaves: Leaves) -> Iterator[tuple[int, Match]]:
    """Reads "it" as the one name before it, unless a noun comes between them."""
    for place in (place for place, word in enumerate(words) if word == "it"):
        names = [start for start in range(place) if ("NAME", start) in leaves]
        between = range(names[0] + 1, place) if names else ()
        if len(names) == 1 and not any(("NOUN", k) in leaves for k in between):
            yield place, Match(place + 1, leaves["NAME", names[0]][0].meaning, 3.0)


def _uses(match: Match, follows_a_noun: bool) -> Iterator[Leaf]:
    yield "RELATION", match
    yield "MODIFYING", match._replace(cost=match.cost + 2 * (not follows_a_noun))


def _new_word(words: list[str], start: int) -> Iterator[Leaf]:
    word, after = words[start], start + 1
    is_superlative = word.endswith("est") and not can_be(word, "noun", "verb")
    if word in _NEVER_LEARNED or word.endswith("most") or is_superlative:
        return
    if word not in PREPOSITIONS:
        noun = Nominal(find(morphology.lemma(word, "noun")), is_plural(word))
        yield "NOUN", Match(after, noun, _NEW_WORD_COST + 1)
    verb = word if word in PREPOSITIONS else morphology.lemma(word, "verb")
    is_likely = word in PREPOSITIONS or can_be(word, "verb")
    yield from _uses(Match(after, verb, _NEW_WORD_COST + 3 * (not is_likely)), True)
    for particle in PARTICLES.intersection(words[after : after + 1]):
        name = invert(verb) if particle == "by" else f"{verb}_{particle}"
        # "Ports on Brenna" is likelier a noun than a verb with its particle.
        cost = _NEW_WORD_COST + 2 * (particle in LOCATIVES or is_plural(word))
        yield from _uses(Match(after + 1, name, cost), True)
