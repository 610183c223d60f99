"""Rules for whole questions: about things, their number, or a claim."""

from dataclasses import replace

from nmn.grammar.meanings import (
    ALL,
    HAVE,
    INSIDE,
    MUTUAL,
    ONE,
    SOME,
    UNSAID,
    WHERE,
    Joined,
    Negated,
    Nominal,
    NounPhrase,
    Quantified,
    as_gap,
    as_list,
    as_object,
    as_subject,
    is_definite,
    someone,
)
from nmn.grammar.rules.common import (
    BE,
    NONE,
    both,
    connect,
    described,
    fronted,
    having,
    opposite,
    optional,
    rule,
)
from nmn.layouts.layout import (
    ANYTHING,
    EVERYTHING,
    FIND,
    LOOKUP,
    NOT,
    Layout,
    conjoin,
    count,
    exists,
    for_all,
    invert,
    negate,
    relate,
)

# Questions that ask for things, or for their number.


def listed(phrase: NounPhrase) -> Layout | None:
    return as_list(phrase) if is_definite(phrase) else None


def places(subject: NounPhrase, negated: bool) -> Layout | None:
    """Where there are no lakes is a place where there is something else."""
    if isinstance(subject, Quantified) and is_definite(subject) and not negated:
        # "Where are all the lakes" does not ask for one place that has them all.
        subject = replace(subject, determiner=SOME)
    found = fronted(f"{WHERE}where", subject, negated)
    if found and any(part.module == NOT for part in found.conjuncts):
        return conjoin([relate(invert(f"{WHERE}where"), EVERYTHING), found])
    return found


def unless_a_name(things: Layout) -> Layout | None:
    """In "what is Tolby", a description is wanted, and no entity is one."""
    said = [part.module for part in things.conjuncts if part.module != ANYTHING]
    return None if said == [LOOKUP] else things


def chosen(predicate: Layout, _: bool, options: Joined) -> Layout | None:
    return both(listed(options), predicate) if options.word == "or" else None


rule("AMONG", "NOMINALS", lambda nominal: nominal.things)
rule("AMONG", "NUMBER NOMINALS", lambda _, nominal: nominal.things, cost=1)
rule("AMONG", "one|ones? of NP", listed)
rule("AMONG", "of these|those|them", lambda: EVERYTHING)
rule("OTHERS", "OTHER? EXCEPTION?", lambda _, others: optional(others))
rule("BARE_THINGS", "which|what OTHERS", lambda others: both(UNSAID, others))
rule("BARE_THINGS", "who|whom OTHERS", lambda others: both(someone("who"), others))
rule("BARE_COUNTED", "how_many OTHERS", lambda others: both(UNSAID, others))
for asked, opener in ("THINGS", "which|what|who|whom"), ("COUNTED", "how_many"):
    rule(f"ANY_{asked}", f"{opener} AMONG")
    rule(f"ANY_{asked}", f"BARE_{asked}")
    rule(asked, f"ANY_{asked} VP", both)
    rule(
        asked, f"{opener} AMONG GAP MODIFIERS?", lambda a, b, c: both(a, b, optional(c))
    )
    rule(
        asked,
        f"BARE_{asked} PLAIN_GAP MODIFIERS?",
        lambda bare, gap, rest: both(bare, gap, optional(rest)),
    )
    rule(asked, f"{opener} NOMINALS", lambda nominal: nominal.things, cost=3)
    rule(
        asked,
        f"{opener} NOMINALS there {BE} MODIFIERS?",
        lambda n, m: described(n, m).things,
    )
    rule(
        asked,
        f"{opener} ROLE AUXILIARY NP HAVE",
        lambda r, _, np, __: as_object(r.things.word, np),
    )
    rule(
        asked,
        f"RELATION ANY_{asked} FRONTED",
        lambda word, among, rest: both(among, fronted(word, *rest)),
    )
    rule(
        asked,
        f"NP NEGATION STRANDED ANY_{asked}",
        lambda np, no, word, among: both(among, fronted(word, np, no)),
    )
rule("THINGS", f"which|what|who {BE} NP called|named?", listed)
rule("THINGS", f"what {BE} the name|names of NP", listed)
rule(
    "THINGS",
    "ANY_THINGS VP COMMA LIST",
    lambda a, *rest: both(a, chosen(*rest)),
    cost=0.75,
)
rule(
    "THINGS",
    "which|what COMPOUND s OWNED",
    lambda noun, owned: both(noun.things, owned),
)
rule(
    "THINGS",
    f"whose NOMINAL {BE} NAME",
    lambda n, name: both(
        someone("whose"), relate(f"{HAVE}whose", conjoin([n.things, name]))
    ),
)
rule("THINGS", "NP NEGATION where", places, cost=1)
rule("THINGS", "where FRONTED", lambda rest: places(*rest))
rule(
    "THINGS",
    "where AUXILIARY NP RELATION",
    lambda _, np, word: as_gap(np, word),
    cost=1,
)
rule(
    "THINGS", "list|name|show|give|find|identify|tell me|us? the_names_of? NP", as_list
)
rule("THINGS", "NP", as_list, cost=5)
rule("COUNTED", "count NP", as_list)
rule(
    "COUNTED",
    "what_is|give|give_me|tell_me|find? the? total? number|count of NP",
    as_list,
)

# Questions that take yes or no.


def generic(subject: NounPhrase, predicate: Layout) -> Layout | None:
    """A bare plural may mean some or all, so "are harbours towns" gets both."""
    if not isinstance(subject, Quantified) or subject.determiner.kind != "bare":
        return None
    return for_all(subject.things, predicate)


def floated(subject: NounPhrase, predicate: Layout) -> Layout | None:
    """As in "are the towns all harbours"."""
    things = as_list(subject)
    return things and for_all(things, predicate)


def excepted(subject: NounPhrase, predicate: Layout, others: Layout) -> Layout | None:
    if not isinstance(subject, Quantified):
        return None
    return as_subject(
        replace(subject, things=conjoin([subject.things, others])), predicate
    )


def only(subject: NounPhrase, nominal: Nominal) -> Layout | None:
    things = listed(subject)
    return things and conjoin(
        [for_all(things, nominal.things), for_all(nominal.things, things)]
    )


def shared_by_all(subjects: NounPhrase, place: Layout) -> Layout | None:
    """In "a lake and a mountain on Corsay", both are on Corsay."""
    if isinstance(subjects, Negated):
        return opposite(shared_by_all(subjects.part, place))
    if not isinstance(subjects, Joined):
        return None
    simple = (
        isinstance(p, Quantified) and p.things.module == FIND for p in subjects.parts
    )
    return as_subject(subjects, place) if all(simple) else None


def for_each(things: NounPhrase, relation: str, places: NounPhrase) -> Layout | None:
    """In "a town on every island", each island may have a different town."""
    several = isinstance(places, Joined) and places.word == "and"
    some = isinstance(things, Joined) or (
        isinstance(things, Quantified)
        and things.determiner.kind in ("some", "bare")
        and things.determiner != NONE
    )
    if not (some and (several or is_definite(places, "all", "each"))):
        return None
    having_some = as_gap(things, relation)
    return having_some and as_subject(places, having_some)


def together(subjects: NounPhrase, relation: str, kind: Nominal) -> Layout | None:
    things = listed(subjects)
    shared = things and both(kind.things, as_gap(Quantified(ALL, things), relation))
    return shared and exists(shared)


def apart(first: Layout, second: Layout, relation: str, kind: Nominal) -> Layout | None:
    pair = Joined("and", (Quantified(ONE, first), Quantified(ONE, second)))
    return opposite(together(pair, relation, kind))


def mutual(first: Layout, second: Layout, relation: str) -> Layout:
    pairs = (first, second), (second, first)
    return conjoin(exists(conjoin([a, relate(relation, b)])) for a, b in pairs)


def with_the_rest(name: Layout, relation: str, rest: Nominal) -> Layout:
    """As in "does Carrow border all the other counties"."""
    return for_all(conjoin([rest.things, negate(name)]), relate(relation, name))


# "Isn't Tolby a town?" asks the same as "Is Tolby a town?".
rule("OPENER", "AUXILIARY not?")
rule("SUBJECT", "OPENER NP", lambda _, np: np)
rule("SUBJECT", "NP AUXILIARY", cost=3)
rule("SUBJECT", "NAME", lambda name: Quantified(ONE, name), cost=3)
rule("EXISTENTIAL", "OPENER THERE not?")
rule("EXISTENTIAL", f"there {BE}")
rule("CLAIM", "SUBJECT PREDICATES EXCEPTION", excepted)
rule(
    "CLAIM",
    "SUBJECT PREDICATES",
    lambda np, p: generic(np, p) if p.module == FIND else None,
)
rule("CLAIM", "SUBJECT PREDICATES", as_subject)
rule("CLAIM", "SUBJECT PREDICATES", generic)
rule(
    "CLAIM",
    "SUBJECT PREDICATES CONJUNCTION VP",
    lambda np, *rest: as_subject(np, connect(*rest)),
    cost=1,
)
rule("CLAIM", "SUBJECT all|both|each PREDICATES", floated, cost=0.25)
rule(
    "CLAIM",
    "SUBJECT share a|an|the_same COMPOUND",
    lambda np, kind: together(np, f"{INSIDE}share", kind),
)
rule("CLAIM", "SUBJECT the only NOMINAL", only)
rule("CLAIM", "SUBJECT RELATION the same COMPOUND", together)
rule(
    "CLAIM",
    "OPENER NAME and NAME RELATION each_other|one_another",
    lambda _, *rest: mutual(*rest),
)
rule(
    "CLAIM",
    "OPENER NAME and NAME RELATION different COMPOUND",
    lambda _, *rest: apart(*rest),
)
rule("LINK", "RELATION")
rule("LINK", "share_a? ROLE", lambda role: role.things.word)
rule(
    "CLAIM",
    "OPENER NAME and NAME LINK",
    lambda _, first, second, word: mutual(first, second, MUTUAL + word),
    cost=-1,
)
rule("REST", "all|every|each of? the? other NOMINALS")
rule(
    "CLAIM",
    "OPENER NAME RELATION REST",
    lambda _, name, word, rest: with_the_rest(name, invert(word), rest),
)
rule(
    "CLAIM",
    "OPENER REST RELATION NAME",
    lambda _, rest, word, name: with_the_rest(name, word, rest),
)
rule(
    "CLAIM",
    "has|have|had not? NP got? POSSESSION",
    lambda np, had: (has := having(f"{HAVE}has", *had)) and as_subject(np, has),
)
rule("CLAIM", "EXISTENTIAL NP", lambda _, np: as_subject(np, EVERYTHING))
rule(
    "CLAIM", "EXISTENTIAL NP MODIFIERS", lambda _, *rest: shared_by_all(*rest), cost=-1
)
rule("CLAIM", "EXISTENTIAL NP MODIFYING NP", lambda _, *rest: for_each(*rest))
rule("SOMETHING", "EXISTENTIAL NP", lambda _, np: np)
rule("SOMETHING", "SUBJECT be?")
rule(
    "CLAIM",
    "SOMETHING LIGHT? PLACING NP",
    lambda np, _, *rest: for_each(np, *rest),
    cost=-1.5,
)
rule("CLAIM", "is_it_true|is_it_the_case|is_it_correct that? CLAIM")
rule("CLAIM", "is_it_false|is_it_untrue that? CLAIM", negate)
rule("TRUTH", "CLAIM")
rule("TRUTH", "CLAIM CONJUNCTION TRUTH", connect, cost=1)

# The whole question.

rule("REQUEST", "can|could|would|will you")
rule("REQUEST", "can_you|could_you|would_you? tell me|us")
rule("REQUEST", "do_you_know|i_want_to_know|i_would_like_to_know|i_wonder")
rule("FRONT", "EXCEPTION COMMA")
rule("FRONT", "of|among NP COMMA", lambda np, _: listed(np))
rule("FRONT", "MODIFYING NP COMMA", lambda word, np, _: as_object(word, np))
rule("SET", "FRONT? THINGS", lambda front, things: both(things, optional(front)))
rule("BODY", "whether|if? TRUTH")
rule("BODY", "SET", unless_a_name)
rule(
    "BODY",
    "FRONT? COUNTED combined|together|put_together|between_them?",
    lambda front, things: count(conjoin([things, optional(front)])),
)
rule(
    "BODY",
    "EXCEPTION COMMA SUBJECT PREDICATES",
    lambda others, _, np, p: excepted(np, p, others),
)
rule(
    "BODY",
    "EXCEPTION COMMA EXISTENTIAL NP",
    lambda others, _, __, np: excepted(np, EVERYTHING, others),
)
rule("QUESTION", "BODY in_all?")
rule("QUESTION", "REQUEST BODY in_all?", lambda _, body: body, cost=0.5)
