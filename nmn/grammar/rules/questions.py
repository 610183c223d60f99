"""Rules for whole questions: about things, their number, or a claim."""

from dataclasses import replace
from functools import partial
from operator import and_

from nmn.grammar import meanings
from nmn.grammar.chart import Presumption, require, rule
from nmn.grammar.meanings import ONE, Joined, Nominal, NounPhrase, Quantified, Vague
from nmn.grammar.rules.predicates import BE
from nmn.layouts import layout as layouts
from nmn.layouts.layout import EVERYTHING, FIND, NOT, Layout, exists, invert, relate

# Questions that ask for things, or for their number.


def places(subject: NounPhrase, negated: bool) -> Layout:
    """Reads "where". Where there are no lakes is a place that has something else."""
    if isinstance(subject, Quantified) and subject.is_definite() and not negated:
        # "Where are all the lakes" does not ask for one place that has them all.
        subject = replace(subject, kind="some")
    found = subject.as_gap(where := f"{Vague.WHERE}where", negated)
    if any(part.module == NOT for part in found.conjuncts):
        return relate(invert(where), EVERYTHING) & found
    return found


def unless_a_name(things: Layout) -> Layout | None:
    """Rejects "what is Tolby", which asks for a description."""
    said = [part for part in things.conjuncts if not part.is_anything]
    return None if len(said) == 1 and said[0].disjuncts[0].is_name else things


def owners(noun: Nominal, name: Layout) -> Layout:
    """Reads "whose team is Support"."""
    return meanings.someone("whose") & relate(f"{Vague.HAVE}whose", noun.things & name)


def chosen(things: Layout, options: Joined) -> Layout:
    """Reads "which is a harbour, Tolby or Marram"."""
    require(options.word == "or" and unless_a_name(things))
    return things & options.listed()


rule("AMONG", "NOMINALS", lambda nominal: nominal.things)
rule("AMONG", "one|ones? of NP", NounPhrase.listed)
rule(
    "AMONG",
    "NUMBER NOMINALS",
    lambda _, nominal: nominal.things,
    cost=1,
    presumes=lambda number, _: Presumption(None, number),
)
rule("OTHERS", "_OTHER? EXCEPTION?", lambda others: others or EVERYTHING)
rule("BARE_THINGS", "which|what OTHERS", lambda others: meanings.UNSAID & others)
rule("BARE_THINGS", "who|whom OTHERS", lambda others: meanings.someone("who") & others)
rule("BARE_COUNTED", "how_many OTHERS", lambda others: meanings.UNSAID & others)
for asked, opener in ("THINGS", "which|what|who|whom"), ("COUNTED", "how_many"):
    rule(f"ANY_{asked}", f"{opener} AMONG")
    rule(f"ANY_{asked}", f"BARE_{asked}")
    rule(asked, f"ANY_{asked} VP", and_)
    rule(asked, f"{opener} AMONG GAP MODIFIERS?", lambda a, b, c: a & b & c)
    rule(asked, f"BARE_{asked} PLAIN_GAP MODIFIERS?", lambda a, b, c: a & b & c)
    rule(asked, f"{opener} NOMINALS", lambda nominal: nominal.things, cost=3)
    rule(asked, f"{opener} NOMINALS there {BE} MODIFIERS?", lambda n, m: n.things & m)
    rule(asked, f"{opener} LINKED_AS _AUXILIARY NP _HAVE", meanings.related)
    fronted = f"RELATION ANY_{asked} FRONTED"
    rule(asked, fronted, lambda word, among, np, no: among & np.as_gap(word, no))
    stranded = f"NP NEGATION STRANDED ANY_{asked}"
    rule(asked, stranded, lambda np, no, word, among: among & np.as_gap(word, no))
rule("THINGS", f"which|what|who {BE} NP called|named?", NounPhrase.listed)
rule("THINGS", f"what {BE} the name|names of NP", NounPhrase.listed)
rule("THINGS", "which|what KIND s OWNED", and_)
rule("THINGS", f"whose NOMINAL {BE} NAME", owners)
rule("THINGS", "NP NEGATION where", places, cost=1)
rule("THINGS", "where FRONTED", places)
rule("THINGS", "where _AUXILIARY NP RELATION", NounPhrase.as_gap, cost=1)
rule("THINGS", "list|name|show|give|find|identify|tell me|us? the_names_of? ALL_OF")
rule("THINGS", "ALL_OF", cost=5)
rule("COUNTED", "count ALL_OF")
rule("COUNTED", "what_is|give|give_me|tell_me|find? the? total? number|count of ALL_OF")

# Questions that take yes or no.


def generic(subject: NounPhrase, predicate: Layout) -> Layout:
    """Gives the reading "all" of a subject that may also mean some of several."""
    require(getattr(subject, "kind", "") in ("bare", "one"))
    things = subject.as_list()
    require(not any(part.is_name for part in things.conjuncts))
    return things.all_are(predicate)


def excepted(subject: NounPhrase, predicate: Layout, others: Layout) -> Layout | None:
    rest = subject.of(others) if isinstance(subject, Quantified) else None
    return rest.as_subject(predicate) if rest else None


def only(subject: NounPhrase, nominal: Nominal) -> Layout:
    things = subject.listed()
    return things.all_are(nominal.things) & ~exists(nominal.things & ~things)


def shared_by_all(subjects: NounPhrase, place: Layout) -> Layout:
    """Applies a place to each noun, as in "a lake and a mountain on Corsay"."""
    parts = subjects.parts if isinstance(subjects, Joined) else ()
    simple = [isinstance(p, Quantified) and p.things.module == FIND for p in parts]
    require(simple[1:] and all(simple))
    return subjects.as_subject(place)


def for_each(things: NounPhrase, relation: str, places: NounPhrase) -> Layout:
    """Reads "a town on every island" so that each island may have its own."""
    require(getattr(places, "word", "") == "and" or places.is_definite("all", "each"))
    require(getattr(things, "kind", "some") in ("some", "bare"))
    return places.as_subject(things.as_gap(relation))


def together(subjects: NounPhrase, relation: str, kind: Layout) -> Layout:
    return exists(kind & meanings.ALL.of(subjects.listed()).as_gap(relation))


def mutual(a: Layout, b: Layout, relation: str) -> Layout:
    return exists(a & relate(relation, b)) & exists(b & relate(relation, a))


def all_others(rest: Nominal, relation: str, name: Layout) -> Layout:
    """Reads "do all the other counties border Carrow"."""
    return (rest.things & ~name).all_are(relate(relation, name))


# "Isn't Tolby a town?" asks the same as "Is Tolby a town?".
rule("OPENER", "AUXILIARY not?")
rule("SUBJECT", "_OPENER NP")
rule("SUBJECT", "NP _AUXILIARY", cost=3)
rule("SUBJECT", "NAME", ONE.of, cost=3)
rule("EXISTENTIAL", "_OPENER _THERE not?")
rule("EXISTENTIAL", f"there {BE}")
rule("CLAIM", "SUBJECT PREDICATES EXCEPTION", excepted)
rule("CLAIM", "SUBJECT PREDICATES", NounPhrase.as_subject)
rule("CLAIM", "SUBJECT PREDICATES", generic)
# "Is a harbour a town" may be about every harbour.
rule("CLAIM", "is a|an KIND a|an KIND", Layout.all_are)
_TWO_CLAIMS = "SUBJECT PREDICATES CONJUNCTION VP"
rule("CLAIM", _TWO_CLAIMS, lambda np, a, *rest: np.as_subject(a.joined(*rest)), cost=1)
for word, number in ("all|each", None), ("both", 2):
    rule(
        "CLAIM",
        f"SUBJECT {word} PREDICATES",
        lambda np, predicate: np.as_list().all_are(predicate),
        cost=0.25,
        presumes=lambda np, _, n=number: n and Presumption(np.as_list(), n),
    )
rule("SHARED", "share a|an|the_same", lambda: f"{Vague.INSIDE}share")
rule("CLAIM", "SUBJECT SHARED KIND", together)
# "Are Aldney and Brenna the islands" may ask whether there are no others.
rule("CLAIM", "SUBJECT all? the only? NOMINAL", only)
rule("CLAIM", "SUBJECT RELATION the_same|one KIND", together)
rule("PAIR", "_OPENER NAME and NAME")
rule("CLAIM", "PAIR RELATION each_other|one_another", mutual)
rule("EITHER", "PAIR", lambda first, second: ONE.of(first | second))
rule("CLAIM", "EITHER RELATION different KIND", lambda *parts: ~together(*parts))
rule("LINK", "RELATION")
rule("LINK", "share_a? LINKED_AS")
rule("CLAIM", "PAIR LINK", lambda a, b, word: mutual(a, b, Vague.MUTUAL + word), -1)
rule("REST", "all|every|each of? the? other NOMINALS")
rule("CLAIM", "_OPENER NAME RELATION REST", lambda a, r, b: all_others(b, invert(r), a))
rule("CLAIM", "_OPENER REST RELATION NAME", all_others)
rule("HAS", "got? POSSESSION", partial(meanings.having, f"{Vague.HAVE}has"))
rule("CLAIM", "has|have|had not? NP HAS", NounPhrase.as_subject)
rule("THERE_IS", "_EXISTENTIAL NP")
rule("CLAIM", "THERE_IS", lambda np: np.as_subject(EVERYTHING))
rule("CLAIM", "THERE_IS MODIFIERS", shared_by_all, cost=-1)
rule("CLAIM", "THERE_IS MODIFYING NP", for_each)
rule("SOMETHING", "THERE_IS")
rule("SOMETHING", "SUBJECT be?")
rule("CLAIM", "SOMETHING _LIGHT? PLACING NP", for_each, cost=-1.5)
# "Is any town near every lake" is about one town.
rule("PLACED", "PLACING NP", meanings.related)
rule("CLAIM", "_OPENER any|some NOMINAL PLACED", lambda n, p: exists(n.things & p), -2)
rule("CLAIM", "is_it_true|is_it_the_case|is_it_correct that? CLAIM")
rule("CLAIM", "is_it_false|is_it_untrue that? CLAIM", lambda claim: ~claim)
rule("TRUTH", "CLAIM")
rule("TRUTH", "CLAIM CONJUNCTION TRUTH", Layout.joined, cost=1)

# The whole question.

rule("REQUEST", "can|could|would|will you")
rule("REQUEST", "can_you|could_you|would_you? tell me|us")
rule("REQUEST", "do_you_know|i_want_to_know|i_would_like_to_know|i_wonder")
rule("BARRING", "EXCEPTION _COMMA")
rule("FRONT", "BARRING")
rule("FRONT", "of|among NP _COMMA", NounPhrase.listed)
rule("FRONT", "MODIFYING NP _COMMA", meanings.related)
rule("BODY", "THINGS _COMMA LIST", chosen, cost=0.25)
rule("BODY", "whether|if? TRUTH")
rule("BODY", "FRONT? THINGS", lambda front, things: unless_a_name(things & front))
rule("TOTAL", "FRONT? COUNTED combined|together|put_together|between_them?")
rule("BODY", "TOTAL", lambda front, things: layouts.count(things & front))
rule("BODY", "BARRING SUBJECT PREDICATES", lambda but, np, p: excepted(np, p, but))
rule("BODY", "BARRING THERE_IS", lambda but, np: excepted(np, EVERYTHING, but))
rule("QUESTION", "BODY in_all?")
rule("QUESTION", "_REQUEST BODY in_all?", cost=0.5)
