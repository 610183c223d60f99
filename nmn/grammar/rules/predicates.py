"""Rules for what a question says about its subject."""

from dataclasses import replace

from nmn.grammar.meanings import (
    INSIDE,
    SOME,
    Determiner,
    Nominal,
    NounPhrase,
    Quantified,
    as_gap,
    as_list,
    as_object,
    as_predicate,
    is_definite,
    join,
)
from nmn.grammar.rules.common import (
    BE,
    both,
    connect,
    fronted,
    having,
    lacking,
    optional,
    rule,
    sharing,
)
from nmn.layouts.layout import (
    EVERYTHING,
    NOT,
    Layout,
    conjoin,
    disjoin,
    negate,
)


def neither(first: Layout, second: Layout) -> Layout | None:
    """One "not" denies both, as in "not on Brenna or near a lake"."""
    return None if second.module == NOT else negate(disjoin([first, second]))


def has_role(determiner: Determiner | None, role: Nominal) -> Layout | None:
    return as_gap(Quantified(determiner or SOME, EVERYTHING), role.things.word)


rule("PREDICATE", "LIGHT? RELATION NP", lambda _, word, np: as_object(word, np))
rule("PREDICATE", "LIGHT? RELATION SAME", lambda _, word, same: sharing(word, *same))
rule("PREDICATE", "LIGHT? TWO_RELATIONS", lambda _, two: two)
rule("PREDICATE", "HAVE POSSESSION", lambda word, had: having(word, *had))
rule("PREDICATE", "HAVE DETERMINER? ROLE", lambda _, d, role: has_role(d, role))
rule("PREDICATE", "lack|lacks|lacking|without POSSESSION", lambda had: lacking(*had))
rule("PREDICATE", "NP", as_predicate)
rule(
    "PREDICATE",
    "considered|count_as|counts_as|regarded_as|classed_as|classified_as to_be? NP",
    as_predicate,
)
rule("PREDICATE", "among NP", as_list)
rule(
    "PREDICATE",
    "HAVE NP as|for its|their|a ROLE",
    lambda _, np, role: as_gap(np, role.things.word),
)
rule(
    "PREDICATE",
    "share|shares|have|has a ROLE with NP",
    lambda role, np: as_object(role.things.word, np),
)
rule("PREDICATE", "LIGHT? OUTSIDE", lambda _, outside: outside)
rule(
    "PREDICATE",
    "share|shares a|an|the_same COMPOUND with NP",
    lambda kind, np: sharing(f"{INSIDE}share", kind.things, as_list(np)),
)
rule("PREDICATE", "exist|exists|there", lambda: EVERYTHING)
rule("PREDICATE", "be|been PREDICATE")
rule("PREDICATE", "NOT PREDICATE", lambda _, predicate: negate(predicate))
rule("PREDICATE", "not PREDICATE or|nor PREDICATES", neither, cost=0.375)
rule("PREDICATE", "neither PREDICATE nor PREDICATES", neither)
rule("PREDICATE", "both PREDICATE and PREDICATE", both)
rule("PREDICATE", "either PREDICATE or PREDICATES", lambda a, b: disjoin([a, b]))
# "Not harbours on Corsay" may deny the noun alone.
rule(
    "PREDICATES",
    "not a|an? COMPOUND MODIFIERS",
    lambda noun, rest: both(negate(noun.things), rest),
)
rule("PREDICATES", "PREDICATE")
rule("PREDICATES", "PREDICATE MODIFIERS", both, cost=1)
rule("PREDICATES", "PREDICATE CONJUNCTION PREDICATES", connect, cost=0.5)
rule(
    "PREDICATES",
    "PREDICATE CONJUNCTION PREDICATE CONJUNCTION PREDICATES",
    lambda a, word, b, *rest: connect(connect(a, word, b), *rest),
    cost=1,
)
rule(
    "PREDICATES",
    "PREDICATE COMMA PREDICATE CONJUNCTION PREDICATES",
    lambda a, _, b, word, rest: join(word, a, b, rest),
    cost=1,
)
rule("CLAUSE", "AUXILIARY? PREDICATES", lambda _, predicates: predicates)
rule("CLAUSE", "AUXILIARY THERE PREDICATES?", lambda _, __, rest: optional(rest))
rule("VP", "CLAUSE")
rule("VP", "CLAUSE CONJUNCTION VP", connect, cost=0.5)


def restricted(
    subject: NounPhrase, predicate: Layout
) -> tuple[NounPhrase, bool] | None:
    """Where all towns are harbours, there is no town that is not one."""
    if not isinstance(subject, Quantified):
        return None
    if subject.determiner.kind in ("all", "each", "the"):
        return Quantified(SOME, conjoin([subject.things, negate(predicate)])), True
    return replace(subject, things=conjoin([subject.things, predicate])), False


def gap(
    no: bool | None, _: bool | None, subject: NounPhrase, later: bool, relation: str
) -> Layout | None:
    """A clause that lacks its object: "(the island that) Tolby is on"."""
    return fronted(relation, subject, bool(no) != later)


rule(
    "GAP",
    "AUXILIARY? NOT? THERE? NP NEGATION STRANDED",
    lambda _, *rest: gap(*rest),
)
# "Which rivers flow ..." asks for rivers, and not for that into which rivers flow.
rule(
    "PLAIN_GAP",
    "AUXILIARY? NOT? THERE? NP NEGATION STRANDED",
    lambda auxiliary, *rest: gap(*rest) if auxiliary or is_definite(rest[2]) else None,
)
rule("STRANDED", "the|a|an? RELATION")
rule("STRANDED", "HAVE")
rule("FRONTED", "AUXILIARY? THERE? NP NEGATION", lambda _, __, np, no: (np, no))
rule("FRONTED", f"THERE {BE} NP", lambda _, np: (np, False))
rule("FRONTED", "AUXILIARY? NP CLAUSE", lambda _, *rest: restricted(*rest), cost=3)
