"""Rules for what a question says about its subject."""

from operator import and_, or_

from nmn.grammar.chart import require, rule
from nmn.grammar.meanings import (
    SOME,
    NounPhrase,
    Quantified,
    Vague,
    having,
    lacking,
    sharing,
)
from nmn.layouts.layout import EVERYTHING, NOT, Layout, join

BE = "is|are|was|were"

rule("NOT", "not|never")
rule("CONJUNCTION", "and|but|as_well_as|and_also|but_also|yet", lambda: "and")
rule("CONJUNCTION", "or|and_or|or_else", lambda: "or")
rule("AUXILIARY", f"{BE}|do|does|did|can|could|will|would|may|might")
# Costlier than a refusal of the verb, or "has a manager" could mean "is a manager".
rule("AUXILIARY", "has|have|had", cost=16)
rule("THERE", "there be|been|exist|exists?")
rule("THERE", "you|i|we|one find|see")
rule("NEGATION", "AUXILIARY? NOT? be|been? LIGHT?", lambda _, no, __: bool(no))


def neither(first: Layout, second: Layout) -> Layout:
    """Denies both predicates, as in "not on Brenna or near a lake"."""
    require(second.module != NOT)
    return ~(first | second)


rule("PREDICATE", "LIGHT? RELATION NP", lambda _, word, np: np.as_object(word))
rule("PREDICATE", "LIGHT? RELATION SAME", lambda _, word, same: sharing(word, *same))
rule("PREDICATE", "LIGHT? TWO_RELATIONS", lambda _, two: two)
rule("PREDICATE", "HAVE POSSESSION", lambda word, had: having(word, *had))
rule(
    "PREDICATE",
    "HAVE DETERMINER? ROLE",
    lambda _, d, r: (d or SOME).as_gap(r.things.word),
)
rule("PREDICATE", "lack|lacks|lacking|without POSSESSION", lambda had: lacking(*had))
rule("PREDICATE", "NP", NounPhrase.as_predicate)
rule(
    "PREDICATE",
    "considered|count_as|counts_as|regarded_as|classed_as|classified_as to_be? NP",
    NounPhrase.as_predicate,
)
rule("PREDICATE", "among NP", lambda np: np.as_list())
rule(
    "PREDICATE",
    "HAVE NP as|for its|their|a ROLE",
    lambda _, np, role: np.as_gap(role.things.word),
)
rule(
    "PREDICATE",
    "share|shares|have|has a ROLE with NP",
    lambda role, np: np.as_object(role.things.word),
)
rule("PREDICATE", "LIGHT? OUTSIDE", lambda _, outside: outside)
rule(
    "PREDICATE",
    "share|shares a|an|the_same COMPOUND with NP",
    lambda kind, np: sharing(f"{Vague.INSIDE}share", kind.things, np.as_list()),
)
rule("PREDICATE", "exist|exists|there", lambda: EVERYTHING)
rule("PREDICATE", "be|been PREDICATE")
rule("PREDICATE", "NOT PREDICATE", lambda _, predicate: ~predicate)
rule("PREDICATE", "not PREDICATE or|nor PREDICATES", neither, cost=0.375)
rule("PREDICATE", "neither PREDICATE nor PREDICATES", neither)
rule("PREDICATE", "both PREDICATE and PREDICATE", and_)
rule("PREDICATE", "either PREDICATE or PREDICATES", or_)
# "Not harbours on Corsay" may deny the noun alone.
rule("PREDICATES", "not a|an? COMPOUND MODIFIERS", lambda n, rest: ~n.things & rest)
rule("PREDICATES", "PREDICATE")
rule("PREDICATES", "PREDICATE MODIFIERS", and_, cost=1)
rule("PREDICATES", "PREDICATE CONJUNCTION PREDICATES", Layout.joined, cost=0.5)
rule(
    "PREDICATES",
    "PREDICATE CONJUNCTION PREDICATE CONJUNCTION PREDICATES",
    lambda a, word, b, *rest: a.joined(word, b).joined(*rest),
    cost=1,
)
rule(
    "PREDICATES",
    "PREDICATE COMMA PREDICATE CONJUNCTION PREDICATES",
    lambda a, _, b, word, rest: join(word, a, b, rest),
    cost=1,
)
for start in "AUXILIARY", "VERB":
    rule("CLAUSE", f"{start} PREDICATES", lambda _, predicates: predicates)
rule("CLAUSE", "AUXILIARY THERE PREDICATES?", lambda _, __, rest: rest or EVERYTHING)
rule("VP", "CLAUSE")
rule("VP", "CLAUSE CONJUNCTION VP", Layout.joined, cost=0.5)


def restricted(
    subject: NounPhrase, predicate: Layout
) -> tuple[NounPhrase, bool] | None:
    """Reads "on which all towns are harbours" as having no town that is not one."""
    if not isinstance(subject, Quantified) or predicate.disjuncts[0].is_name:
        return None
    if subject.is_definite("all", "each", "the"):
        return SOME.of(subject.things & ~predicate), True
    return subject.of(predicate), False


def gap(no: bool | None, _: object, np: NounPhrase, later: bool, word: str) -> Layout:
    """Reads a clause that lacks its object: "(the island that) Tolby is on"."""
    return np.as_gap(word, bool(no) != later)


_GAP = "AUXILIARY? NOT? THERE? NP NEGATION STRANDED"
rule("GAP", _GAP, lambda _, *rest: gap(*rest))
# "Which rivers flow ..." asks for rivers, and not for that into which rivers flow.
rule(
    "PLAIN_GAP", _GAP, lambda does, *r: gap(*r) if does or r[2].is_definite() else None
)
rule("STRANDED", "the|a|an? RELATION")
rule("STRANDED", "HAVE")
# A subject after its relation, and whether the clause is negated.
rule("FRONTED", "AUXILIARY? THERE? NP NEGATION", lambda _, __, np, no: (np, no))
rule("FRONTED", f"THERE {BE} NP", lambda _, np: (np, False))
rule(
    "FRONTED",
    "AUXILIARY? NP AUXILIARY? PREDICATES",
    lambda _, np, __, p: restricted(np, p),
    3,
)
