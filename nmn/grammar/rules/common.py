"""The grammar's small words, and the meanings that its other parts share."""

from dataclasses import replace

from nmn.grammar.chart import Grammar
from nmn.grammar.meanings import (
    HAVE,
    Determiner,
    Joined,
    Negated,
    Nominal,
    NounPhrase,
    Quantified,
    as_gap,
    as_object,
    join,
)
from nmn.layouts.layout import (
    EVERYTHING,
    LOOKUP,
    Layout,
    conjoin,
    disjoin,
    invert,
    negate,
    relate,
)

GRAMMAR = Grammar()
rule = GRAMMAR.add
BE = "is|are|was|were"
AUXILIARY = f"{BE}|do|does|did|can|could|will|would|may|might|must|shall|should"
EXCEPT = (
    "other_than|except|except_for|besides|apart_from|aside_from|excluding|not_counting"
    "|not_including|with_the_exception_of|save_for"
)
NONE = Determiner("some", 0, 0)


def both(*parts: Layout | None) -> Layout | None:
    """None, a rejected reading, spreads."""
    return None if None in parts else conjoin(part for part in parts if part)


def opposite(part: Layout | None) -> Layout | None:
    return part and negate(part)


def optional(part: Layout | None) -> Layout:
    return part or EVERYTHING


def described(nominal: Nominal, description: Layout | None) -> Nominal:
    return replace(nominal, things=conjoin([nominal.things, optional(description)]))


def either(first: Nominal, second: Nominal) -> Nominal:
    return Nominal(disjoin([first.things, second.things]), second.plural)


def contrasted(first: NounPhrase, second: NounPhrase) -> Joined | None:
    """As in "a lake but no mountain". In "every town but Tolby", it means except."""
    none = isinstance(second, Quantified) and second.determiner.most == 0
    return (
        Joined("and", (first, second)) if none or isinstance(second, Negated) else None
    )


def connect(first: Layout, word: str, second: Layout) -> Layout:
    return join(word, first, second)


def unless(negated: bool | None, part: Layout | None) -> Layout | None:
    return opposite(part) if negated else part


def sharing(
    relation: str, kind: Layout, others: Layout | None, same: bool = True
) -> Layout | None:
    """What is "on the same island as Tolby" does not include Tolby."""
    if others is None or others.module != LOOKUP:
        return None
    theirs = relate(invert(relation), others)
    shared = conjoin([kind, theirs if same else negate(theirs)])
    return conjoin([relate(relation, shared), negate(others)])


def having(word: str, had: NounPhrase, relation: str | None) -> Layout | None:
    """`relation` is that of "has a lake on it"."""
    return as_gap(had, relation) if relation else as_object(word, had)


def lacking(had: NounPhrase, relation: str | None) -> Layout | None:
    return opposite(having(f"{HAVE}without", had, relation))


def owning(owned: Nominal, predicate: Layout, every: bool) -> Layout:
    """Islands "whose towns are harbours" have some such towns, and no others."""
    some = relate(f"{HAVE}whose", conjoin([owned.things, predicate]))
    others = relate(f"{HAVE}whose", conjoin([owned.things, negate(predicate)]))
    return conjoin([some, negate(others)]) if every else some


def fronted(relation: str, subject: NounPhrase, negated: bool) -> Layout | None:
    return unless(negated, as_gap(subject, relation))


# Small words.

rule("NOT", "not|never")
rule("CONJUNCTION", "and|but|as_well_as|and_also|but_also|yet", lambda: "and")
rule("CONJUNCTION", "or|and_or|or_else", lambda: "or")
rule("AUXILIARY", AUXILIARY)
# Costlier than a refusal of the verb, or "has a manager" could mean "is a manager".
rule("AUXILIARY", "has|have|had", cost=11)
rule("THERE", "there be|been|exist|exists?")
rule("THERE", "you|i|we|one find|see")
rule("NEGATION", "AUXILIARY? NOT? be|been? LIGHT?", lambda _, no, __: bool(no))
