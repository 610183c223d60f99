"""Rules for nouns, their descriptions and their determiners."""

from dataclasses import replace
from functools import partial
from operator import and_

from nmn.grammar import meanings
from nmn.grammar.chart import SLIGHT, Presumption, require, rule
from nmn.grammar.meanings import ALL, Joined, Nominal, NounPhrase, Quantified, Vague
from nmn.layouts.layout import Layout, invert, join, relate

EXCEPT = (
    "other_than|except|except_for|besides|apart_from|aside_from|excluding|not_counting"
    "|not_including|with_the_exception_of|save_for"
)

# Nouns, and what describes them.


def either(first: Nominal, second: Nominal) -> Nominal:
    return Nominal(first.things | second.things, second.plural)


def possessed(owner: Layout, nominal: Nominal, word: str = "'s") -> Nominal:
    return nominal.described(relate(invert(Vague.HAVE + word), owner))


def with_role(role: Nominal, noun: Nominal | None, owner: NounPhrase) -> Nominal:
    """Reads "the capital of Ashby" and "the capital city of Ashby"."""
    things = owner.as_object(role.things.word)
    return noun.described(things) if noun else replace(role, things=things)


def two_relations(first: str, word: str, second: str, np: NounPhrase) -> Layout:
    """Reads "east or west of Brenna"."""
    return join(word, np.as_object(first), np.as_object(second))


def owning(owned: Nominal, predicate: Layout, every: bool) -> Layout:
    """Islands "whose towns are harbours" have some such towns, and no others."""
    has = partial(relate, f"{Vague.HAVE}whose")
    some = has(owned.things & predicate)
    return some & ~has(owned.things & ~predicate) if every else some


rule("WORD", "NOUN")
rule("WORD", "non NOUN", lambda noun: replace(noun, things=~noun.things))
rule("COMPOUND", "WORD")
rule(
    "COMPOUND",
    "WORD COMPOUND",
    lambda word, head: None if word.plural else head.described(word.things),
    presumes=lambda word, head: Presumption(head.things & word.things),
)
rule("COMPOUND", "NAME COMPOUND", partial(possessed, word="of"), cost=1.5)
rule("HEAD", "OTHER? COMPOUND", lambda _, head: head)
rule("HEAD", "COMPOUND or|nor HEAD", either)
rule("HEAD", "COMPOUND COMMA HEAD", lambda a, _, b: either(a, b), cost=0.25)
# After "which" or "all", "towns and lakes" are those that are either.
rule("HEADS", "HEAD")
rule("HEADS", "COMPOUND and HEADS", either)
rule("HEADS", "COMPOUND COMMA HEADS", lambda a, _, b: either(a, b))
for nominal, head in ("NOMINAL", "HEAD"), ("NOMINALS", "HEADS"):
    rule(nominal, f"{head} MODIFIERS?", Nominal.described)
    rule(nominal, "ROLE COMPOUND? of NP", with_role)
    rule(nominal, "ROLE MODIFIERS?", Nominal.described, cost=3)

rule("MODIFIERS", "MODIFIER")
rule("MODIFIERS", "MODIFIER MODIFIERS", and_, cost=1)
rule("MODIFIERS", "MODIFIER CONJUNCTION MODIFIERS", Layout.joined, cost=0.5)
rule("MODIFIER", "LIGHT? MODIFYING NP", lambda _, word, np: np.as_object(word))
rule("MODIFIER", "MODIFYING SAME", lambda word, same: meanings.sharing(word, *same))
rule("MODIFIER", "TWO_RELATIONS", cost=1)
rule("TWO_RELATIONS", "either|both? RELATION CONJUNCTION RELATION NP", two_relations)
rule(
    "TWO_RELATIONS",
    "neither RELATION nor RELATION NP",
    lambda first, *rest: ~two_relations(first, "or", *rest),
)
rule("MODIFIER", "OF NP", lambda word, np: np.as_object(word), cost=1)
rule("MODIFIER", "WITH POSSESSION", lambda word, had: meanings.having(word, *had))
rule("MODIFIER", "without|lacking POSSESSION", lambda had: meanings.lacking(*had))
rule("MODIFIER", "not MODIFIER", lambda modifier: ~modifier)
rule("MODIFIER", "neither MODIFIER nor MODIFIER", lambda a, b: ~(a | b))
rule("MODIFIER", "EXCEPTION")
rule("MODIFIER", "OUTSIDE")
rule("OUTSIDE", "outside of? NP", lambda np: ~np.as_object(f"{Vague.INSIDE}outside"), 1)
rule("MODIFIER", "that|which|who VP")
rule("MODIFIER", "that|which|who|whom GAP")
rule("MODIFIER", "GAP", cost=2)
rule("MODIFIER", "RELATION which|whom FRONTED", lambda word, f: f[0].as_gap(word, f[1]))
rule("MODIFIER", "where FRONTED", lambda f: f[0].as_gap(f"{Vague.WHERE}where", f[1]))
rule("MODIFIER", "whose OWNED")
rule("MODIFIER", "called|named NAME")
rule("EXCEPTION", f"{EXCEPT} NP", lambda np: ~np.as_list())
rule("EXCEPTION", "but NP", lambda np: ~np.listed(), cost=1)
rule("SAME", "the same COMPOUND as NP", lambda kind, np: (kind.things, np.as_list()))
rule(
    "SAME",
    "a different COMPOUND from|than|to NP",
    lambda kind, np: (kind.things, np.as_list(), False),
)
rule("POSSESSION", "NP", lambda np: (np, None))
rule("POSSESSION", "NP RELATION it|them", lambda np, word: (np, word))
rule("POSSESSION", "NP NEARBY", lambda np, word: (np, word))
rule("OWNED", "NOMINAL VP", lambda nominal, vp: owning(nominal, vp, nominal.plural))
rule("OWNED", "NOMINAL AUXILIARY? all PREDICATES", lambda n, _, p: owning(n, p, True))

# Determiners.

amount = meanings.amount
rule("DETERMINER", "a|an|some|any|any_one", lambda: amount(1))
rule("DETERMINER", "another|any_other|some_other", lambda: Quantified("another"))
rule("DETERMINER", "no|none|neither", lambda: amount(0, 0))
rule("DETERMINER", "exactly|only|just|precisely? NUMBER", lambda n: amount(n, n))
# With three towns, "are there two towns" goes either way.
rule("DETERMINER", "NUMBER", amount, cost=SLIGHT)
rule("DETERMINER", "at_least|no_fewer_than|no_less_than NUMBER", amount)
rule("DETERMINER", "NUMBER or_more", amount)
rule("DETERMINER", "more_than|over NUMBER", lambda n: amount(n + 1))
rule("DETERMINER", "several|multiple", lambda: amount(2))
rule("DETERMINER", "at_most|no_more_than|up_to NUMBER", lambda n: amount(0, n))
rule("DETERMINER", "NUMBER or_fewer|or_less", lambda n: amount(0, n))
rule("DETERMINER", "fewer|less than NUMBER", lambda n: amount(0, n - 1) if n else None)
rule("UNIVERSAL", "all|every|every_single|every_one", lambda: ALL)
rule("UNIVERSAL", "each|each_one", lambda: Quantified("each"))

# Noun phrases.


def determined(determiner: Quantified, nominal: Nominal) -> Quantified:
    return determiner.of(nominal.things)


def partitive(determiner: Quantified, whole: NounPhrase) -> Quantified:
    """Reads "one of the towns". In "one of Tolby and Marram", Tolby is no whole."""
    require(determiner == ALL or not whole.listed().is_name)
    return determiner.of(whole.listed())


def bare(nominal: Nominal, plural: bool) -> Quantified:
    require(nominal.plural == plural)
    return Quantified("bare", nominal.things)


def apposed(noun: Nominal, name: Layout) -> Quantified:
    require(not noun.plural)
    return meanings.ONE.of(noun.things & name)


def contrasted(first: NounPhrase, second: NounPhrase) -> Joined:
    """Reads "a lake but no mountain". In "every town but Tolby", it means except."""
    require(getattr(second, "most", None) == 0 or getattr(second, "negated", False))
    return Joined("and", (first, second))


def are_alike(joined: Joined) -> bool:
    """Whether all of its parts are names, or none is."""
    parts = (part for part in joined.parts if isinstance(part, Quantified))
    return len({part.things.is_name for part in parts}) < 2


rule("SIMPLE", "the? NAME", meanings.ONE.of)
rule("SIMPLE", "the COMPOUND NAME", apposed)
rule(
    "SIMPLE",
    "the COMPOUND of NAME",
    lambda n, name: apposed(
        Nominal(relate(f"{Vague.NAMED}of", n.things), n.plural), name
    ),
)
rule("SIMPLE", "the? NAME NOUN", lambda name, noun: apposed(noun, name), cost=1.125)
rule("SIMPLE", "DETERMINER NOMINAL", determined)
rule("SIMPLE", "no NOMINALS", partial(determined, meanings.NONE))
rule("SIMPLE", "UNIVERSAL NOMINALS", determined)
rule("SIMPLE", "one|either of NP", partial(partitive, meanings.SOME), cost=-0.25)
rule("SIMPLE", "DETERMINER of NP", partitive)
rule("SIMPLE", "UNIVERSAL of NP", partitive)
rule("SIMPLE", "all SIMPLE", partial(partitive, ALL), cost=1)
rule("SIMPLE", "the NOMINALS", Nominal.definite)
# "Is Tolby near the lakes" may mean each of them.
rule("SIMPLE", "the NOMINALS", lambda n: ALL.of(n.things) if n.plural else None, SLIGHT)
rule(
    "SIMPLE",
    "those HEADS? MODIFIERS",
    lambda n, m: Quantified("the", m & (n and n.things)),
    1,
)
rule(
    "COUNTED_NOUN", "the|all|all_the NUMBER NOMINALS", lambda n, noun: (noun.things, n)
)
rule("COUNTED_NOUN", "both NOMINAL", lambda noun: (noun.things, 2), 0.125)
rule(
    "COUNTED_NOUN",
    "both of? NP",
    lambda np: None if np.listed().is_name else (np.listed(), 2),
    1,
)
rule("SIMPLE", "COUNTED_NOUN", lambda n: ALL.of(n[0]), presumes=Presumption._make)
rule(
    "SIMPLE",
    "the only NOMINAL",
    lambda n: Quantified("only", n.things),
    presumes=lambda n: None if n.plural else Presumption(n.things, 1),
)
rule("SIMPLE", "OWNER s NOMINALS", lambda owner, n: possessed(owner, n).definite())
rule(
    "SIMPLE",
    "OWNER s ROLE COMPOUND?",
    lambda owner, role, noun: with_role(role, noun, meanings.ONE.of(owner)).definite(),
)
rule("SIMPLE", "NOMINAL", lambda nominal: bare(nominal, True))
rule("SIMPLE", "NOMINAL", lambda nominal: bare(nominal, False), cost=1)
rule("SIMPLE", "PRONOUN OTHER? MODIFIERS?", lambda np, _, rest: np.of(rest))
for determiner, pronouns in {
    meanings.SOME: "something anything someone anyone somebody anybody",
    ALL: "everything everyone everybody",
    meanings.NONE: "nothing nobody no_one",
}.items():
    for word in pronouns.split():
        person = meanings.someone(word.replace("_", " "))
        things = None if "thing" in word else person
        rule("PRONOUN", word, partial(determiner.of, things))
rule("OWNER", "the? NAME")
rule("OWNER", "the COMPOUND", lambda noun: noun.things)
rule("OWNER", "NAME s? and|or NAME", lambda first, second: first | second)
rule("OWNER", "NAME s COMPOUND", lambda name, noun: possessed(name, noun).things)
rule("NP", "SIMPLE")
rule("NP", "not SIMPLE", meanings.denied, cost=1)
rule("NP", "both|either? LIST", cost=0.25)
rule("NP", "neither SIMPLE nor NP", meanings.denied)
rule("JOINED", "SIMPLE and|as_well_as|and_also NP", lambda a, b: Joined("and", (a, b)))
rule("JOINED", "SIMPLE or|and_or|nor NP", lambda a, b: Joined("or", (a, b)))
# Like joins like: "the towns on Brenna and Corsay" does not list Corsay.
rule("LIST", "JOINED", lambda pair: pair if are_alike(pair) else None)
rule("LIST", "JOINED", cost=0.125)
rule("LIST", "SIMPLE but NP", contrasted)
rule(
    "LIST", "SIMPLE COMMA not SIMPLE", lambda a, _, b: contrasted(a, meanings.denied(b))
)
rule(
    "LIST", "SIMPLE COMMA LIST", lambda a, _, rest: Joined(rest.word, (a, *rest.parts))
)
rule("LIST", "SIMPLE LIST", lambda a, rest: Joined(rest.word, (a, *rest.parts)), cost=4)
