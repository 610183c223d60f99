"""Rules for nouns, their descriptions and their determiners."""

from dataclasses import replace
from functools import partial

from nmn.grammar.meanings import (
    ALL,
    HAVE,
    INSIDE,
    NAMED,
    ONE,
    SOME,
    WHERE,
    Determiner,
    Joined,
    Negated,
    Nominal,
    NounPhrase,
    Quantified,
    as_list,
    as_object,
    definite,
    is_definite,
    someone,
)
from nmn.grammar.rules.common import (
    EXCEPT,
    NONE,
    both,
    connect,
    contrasted,
    described,
    either,
    fronted,
    having,
    lacking,
    opposite,
    optional,
    owning,
    rule,
    sharing,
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

# Nouns, and what describes them.

rule("WORD", "NOUN")
rule("WORD", "non NOUN", lambda noun: replace(noun, things=negate(noun.things)))
rule("COMPOUND", "WORD")
rule(
    "COMPOUND",
    "WORD COMPOUND",
    lambda word, head: None if word.plural else described(head, word.things),
)
rule(
    "COMPOUND",
    "NAME COMPOUND",
    lambda name, head: described(head, relate(invert(f"{HAVE}of"), name)),
    cost=1.5,
)
rule("HEAD", "OTHER? COMPOUND", lambda _, head: head)
rule("HEAD", "COMPOUND or|nor HEAD", either)
rule("HEAD", "COMPOUND COMMA HEAD", lambda a, _, b: either(a, b), cost=0.25)
# After "which" or "all", "towns and lakes" are those that are either.
rule("HEADS", "HEAD")
rule("HEADS", "COMPOUND and HEADS", either)
rule("HEADS", "COMPOUND COMMA HEADS", lambda a, _, b: either(a, b))


def two_relations(first: str, word: str, second: str, np: NounPhrase) -> Layout | None:
    """As in "east or west of Brenna"."""
    one, other = as_object(first, np), as_object(second, np)
    return one and other and connect(one, word, other)


def with_role(role: Nominal, owner: NounPhrase) -> Nominal | None:
    things = as_object(role.things.word, owner)
    return replace(role, things=things) if things else None


def with_kind(role: Nominal, noun: Nominal, owner: NounPhrase) -> Nominal | None:
    """As in "the capital city of Ashby"."""
    things = as_object(role.things.word, owner)
    return described(noun, things) if things else None


for nominal, head in ("NOMINAL", "HEAD"), ("NOMINALS", "HEADS"):
    rule(nominal, f"{head} MODIFIERS?", described)
    rule(nominal, "ROLE of NP", with_role)
    rule(nominal, "ROLE MODIFIERS?", described, cost=3)
    rule(nominal, "ROLE COMPOUND of NP", with_kind)

rule("MODIFIERS", "MODIFIER")
rule("MODIFIERS", "MODIFIER MODIFIERS", both, cost=1)
rule("MODIFIERS", "MODIFIER CONJUNCTION MODIFIERS", connect, cost=0.5)
rule("MODIFIER", "LIGHT? MODIFYING NP", lambda _, word, np: as_object(word, np))
rule("MODIFIER", "MODIFYING SAME", lambda word, same: sharing(word, *same))
rule("MODIFIER", "TWO_RELATIONS", cost=1)
rule("TWO_RELATIONS", "either|both? RELATION CONJUNCTION RELATION NP", two_relations)
rule(
    "TWO_RELATIONS",
    "neither RELATION nor RELATION NP",
    lambda first, *rest: opposite(two_relations(first, "or", *rest)),
)
rule("MODIFIER", "OF NP", as_object, cost=1)
rule("MODIFIER", "WITH POSSESSION", lambda word, had: having(word, *had))
rule("MODIFIER", "without|lacking POSSESSION", lambda had: lacking(*had))
rule("MODIFIER", "not MODIFIER", negate)
rule("MODIFIER", "neither MODIFIER nor MODIFIER", lambda a, b: negate(disjoin([a, b])))
rule("MODIFIER", "EXCEPTION")
rule("MODIFIER", "OUTSIDE")
rule(
    "OUTSIDE",
    "outside of? NP",
    lambda np: opposite(as_object(f"{INSIDE}outside", np)),
    cost=1,
)
rule("MODIFIER", "that|which|who VP")
rule("MODIFIER", "that|which|who|whom GAP")
rule("MODIFIER", "GAP", cost=2)
rule("MODIFIER", "RELATION which|whom FRONTED", lambda word, rest: fronted(word, *rest))
rule("MODIFIER", "where FRONTED", lambda rest: fronted(f"{WHERE}where", *rest))
rule("MODIFIER", "whose OWNED")
rule("MODIFIER", "called|named NAME")
rule("EXCEPTION", f"{EXCEPT} NP", lambda np: opposite(as_list(np)))
rule(
    "EXCEPTION",
    "but NP",
    lambda np: opposite(as_list(np)) if is_definite(np) else None,
    cost=1,
)
rule("SAME", "the same COMPOUND as NP", lambda kind, np: (kind.things, as_list(np)))
rule(
    "SAME",
    "a different COMPOUND from|than|to NP",
    lambda kind, np: (kind.things, as_list(np), False),
)
rule("POSSESSION", "NP", lambda np: (np, None))
rule("POSSESSION", "NP RELATION it|them", lambda np, word: (np, word))
rule("POSSESSION", "NP NEARBY", lambda np, word: (np, word))
rule("OWNED", "NOMINAL VP", lambda nominal, vp: owning(nominal, vp, nominal.plural))
rule("OWNED", "NOMINAL AUXILIARY? all PREDICATES", lambda n, _, p: owning(n, p, True))


# Noun phrases.

rule("DETERMINER", "a|an|some|any|a_single|any_one", lambda: SOME)
rule("DETERMINER", "another|any_other|some_other", lambda: Determiner("another"))
rule("DETERMINER", "no|none|neither", lambda: NONE)
rule("DETERMINER", "AMOUNT")
rule("UNIVERSAL", "all|every|both|every_single|every_one", lambda: ALL)
rule("UNIVERSAL", "each|each_one", lambda: Determiner("each"))
rule("AMOUNT", "exactly|only|just|precisely NUMBER", lambda n: Determiner("some", n, n))
rule("AMOUNT", "only|just a_single", lambda: Determiner("some", 1, 1))
# A bare number is ambiguous: with three towns, "are there two towns" goes either way.
rule("AMOUNT", "NUMBER", lambda n: Determiner("some", n, n))
rule("AMOUNT", "NUMBER", lambda n: Determiner("some", n))
rule(
    "AMOUNT",
    "at_least|no_fewer_than|no_less_than NUMBER",
    lambda n: Determiner("some", n),
)
rule("AMOUNT", "NUMBER or_more", lambda n: Determiner("some", n))
rule("AMOUNT", "more_than|over NUMBER", lambda n: Determiner("some", n + 1))
rule("AMOUNT", "several|multiple", lambda: Determiner("some", 2))
rule("AMOUNT", "at_most|no_more_than|up_to NUMBER", lambda n: Determiner("some", 0, n))
rule("AMOUNT", "NUMBER or_fewer|or_less", lambda n: Determiner("some", 0, n))
rule(
    "AMOUNT",
    "fewer_than|less_than NUMBER",
    lambda n: Determiner("some", 0, n - 1) if n else None,
)


def determined(determiner: Determiner, nominal: Nominal) -> Quantified:
    return Quantified(determiner, nominal.things)


def partitive(determiner: Determiner, whole: NounPhrase) -> Quantified | None:
    things = as_list(whole) if is_definite(whole) else None
    return Quantified(determiner, things) if things else None


def bare(nominal: Nominal, plural: bool) -> Quantified | None:
    return determined(Determiner("bare"), nominal) if nominal.plural == plural else None


def possessed(owner: Layout, nominal: Nominal) -> Nominal:
    return described(nominal, relate(invert(f"{HAVE}'s"), owner))


def are_alike(joined: Joined) -> bool:
    """Whether all of its parts are names, or none is."""
    parts = (part for part in joined.parts if isinstance(part, Quantified))
    return len({part.things.module == LOOKUP for part in parts}) < 2


def apposed(noun: Nominal, name: Layout) -> Quantified | None:
    return None if noun.plural else Quantified(ONE, conjoin([noun.things, name]))


rule("SIMPLE", "the? NAME", lambda name: Quantified(ONE, name))
rule("SIMPLE", "the COMPOUND NAME", apposed)
rule(
    "SIMPLE",
    "the COMPOUND of NAME",
    lambda n, name: apposed(replace(n, things=relate(f"{NAMED}of", n.things)), name),
)
rule("SIMPLE", "the? NAME NOUN", lambda name, noun: apposed(noun, name), cost=1)
rule("SIMPLE", "DETERMINER NOMINAL", determined)
rule("SIMPLE", "UNIVERSAL NOMINALS", determined)
rule("SIMPLE", "one|either of SIMPLE", lambda np: partitive(SOME, np), cost=-0.25)
rule("SIMPLE", "DETERMINER of NP", partitive)
rule("SIMPLE", "UNIVERSAL of NP", partitive)
rule("SIMPLE", "all|both SIMPLE", lambda np: partitive(ALL, np), cost=1)
rule("SIMPLE", "the|these|those NOMINALS", definite)
rule(
    "SIMPLE", "those MODIFIERS", lambda things: definite(Nominal(things, True)), cost=1
)
rule("SIMPLE", "the|all NUMBER NOMINALS", lambda _, n: determined(ALL, n))
rule("SIMPLE", "the only NOMINAL", lambda n: determined(Determiner("only"), n))
rule("SIMPLE", "OWNER s NOMINALS", lambda owner, n: definite(possessed(owner, n)))
rule(
    "SIMPLE",
    "OWNER s ROLE",
    lambda o, r: definite(replace(r, things=relate(r.things.word, o))),
)
rule(
    "SIMPLE",
    "OWNER s ROLE COMPOUND",
    lambda o, r, noun: definite(described(noun, relate(r.things.word, o))),
)
rule("SIMPLE", "NOMINAL", lambda nominal: bare(nominal, True))
rule("SIMPLE", "NOMINAL", lambda nominal: bare(nominal, False), cost=1)
rule(
    "SIMPLE",
    "PRONOUN OTHER? MODIFIERS?",
    lambda np, _, rest: replace(np, things=conjoin([np.things, optional(rest)])),
)
for determiner, pronouns in {
    SOME: "something anything someone anyone somebody anybody",
    ALL: "everything everyone everybody",
    NONE: "nothing nobody no_one",
}.items():
    for pronoun in pronouns.split():
        meant = EVERYTHING if "thing" in pronoun else someone(pronoun.replace("_", " "))
        rule("PRONOUN", pronoun, partial(Quantified, determiner, meant))
rule("OWNER", "the? NAME")
rule("OWNER", "the COMPOUND", lambda noun: noun.things)
rule("OWNER", "NAME s? and|or NAME", lambda first, second: disjoin([first, second]))
rule("OWNER", "NAME s COMPOUND", lambda name, noun: possessed(name, noun).things)
rule("NP", "SIMPLE")
rule("NP", "not SIMPLE", Negated, cost=1)
rule("NP", "both|either? LIST", cost=0.25)
rule("NP", "neither SIMPLE nor NP", lambda a, b: Negated(Joined("or", (a, b))))
rule("JOINED", "SIMPLE and|as_well_as|and_also NP", lambda a, b: Joined("and", (a, b)))
rule("JOINED", "SIMPLE or|and_or|nor NP", lambda a, b: Joined("or", (a, b)))
# Like joins like: "the towns on Brenna and Corsay" does not list Corsay.
rule("LIST", "JOINED", lambda pair: pair if are_alike(pair) else None)
rule("LIST", "JOINED", cost=0.125)
rule("LIST", "SIMPLE but NP", contrasted)
rule("LIST", "SIMPLE COMMA not SIMPLE", lambda a, _, b: contrasted(a, Negated(b)))
rule(
    "LIST", "SIMPLE COMMA LIST", lambda a, _, rest: Joined(rest.word, (a, *rest.parts))
)
rule("LIST", "SIMPLE LIST", lambda a, rest: Joined(rest.word, (a, *rest.parts)), cost=4)
