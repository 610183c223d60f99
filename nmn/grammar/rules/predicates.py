"""Rules for what a question says about its subject."""

from operator import and_, or_

from nmn.grammar import meanings
from nmn.grammar.chart import require, rule
from nmn.grammar.meanings import SOME, NounPhrase, Quantified, Vague, related, sharing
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
rule("NEGATION", "_AUXILIARY? NOT? be|been? _LIGHT?", bool)


def neither(first: Layout, second: Layout) -> Layout:
    """Denies both predicates, as in "not on Brenna or near a lake"."""
    require(second.module != NOT)
    return ~(first | second)


rule("SHARE", "share|shares", lambda: f"{Vague.INSIDE}share")
rule("REGARDED", "considered|count_as|counts_as|regarded_as|classed_as|classified_as")
rule("PREDICATE", "_LIGHT? RELATION NP", related)
rule("PREDICATE", "_LIGHT? RELATION SAME", sharing)
rule("PREDICATE", "_LIGHT? TWO_RELATIONS")
rule("PREDICATE", "HAVE POSSESSION", meanings.having)
rule("PREDICATE", "_HAVE DETERMINER? LINKED_AS", lambda d, r: (d or SOME).as_gap(r))
rule("PREDICATE", "lack|lacks|lacking|without POSSESSION", meanings.lacking)
rule("PREDICATE", "NP", NounPhrase.as_predicate)
rule("PREDICATE", "_REGARDED to_be? NP", NounPhrase.as_predicate)
rule("PREDICATE", "among ALL_OF")
rule("PREDICATE", "_HAVE NP as|for its|their|a LINKED_AS", NounPhrase.as_gap)
rule("PREDICATE", "share|shares|have|has a LINKED_AS with NP", related)
rule("PREDICATE", "_LIGHT? OUTSIDE")
rule("PREDICATE", "SHARE a|an|the_same KIND with ALL_OF", sharing)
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
_MIXED = "PREDICATE CONJUNCTION PREDICATE CONJUNCTION PREDICATES"
rule("PREDICATES", _MIXED, lambda a, word, b, *c: a.joined(word, b).joined(*c), cost=1)
_LISTED = "PREDICATE _COMMA PREDICATE CONJUNCTION PREDICATES"
rule("PREDICATES", _LISTED, lambda a, b, word, rest: join(word, a, b, rest), cost=1)
rule("CLAUSE", "_AUXILIARY PREDICATES")
rule("CLAUSE", "_VERB PREDICATES")
rule("CLAUSE", "_AUXILIARY _THERE PREDICATES?", lambda rest: rest or EVERYTHING)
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


def gap(no: bool | None, np: NounPhrase, later: bool, word: str) -> Layout:
    """Reads a clause that lacks its object: "(the island that) Tolby is on"."""
    return np.as_gap(word, bool(no) != later)


_GAP = "AUXILIARY? NOT? _THERE? NP NEGATION STRANDED"
rule("GAP", f"_{_GAP}", gap)
# "Which rivers flow ..." asks for rivers, and not for that into which rivers flow.
rule("PLAIN_GAP", _GAP, lambda do, *r: gap(*r) if do or r[1].is_definite() else None)
rule("STRANDED", "the|a|an? RELATION")
rule("STRANDED", "HAVE")
# A subject after its relation, and whether the clause is negated.
rule("FRONTED", "_AUXILIARY? _THERE? NP NEGATION")
rule("FRONTED", f"_THERE {BE} NP", lambda np: (np, False))
rule("FRONTED", "_AUXILIARY? NP _AUXILIARY? PREDICATES", restricted, cost=3)
