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
    """Reads "whose towns are harbours": some are, and with `every`, all of them."""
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
rule("HEAD", "_OTHER? COMPOUND")
rule("HEAD", "COMPOUND or|nor HEAD", either)
rule("HEAD", "COMPOUND _COMMA HEAD", either, cost=0.25)
# After "which" or "all", "towns and lakes" are those that are either.
rule("HEADS", "HEAD")
rule("HEADS", "COMPOUND and HEADS", either)
rule("HEADS", "COMPOUND _COMMA HEADS", either)
for nominal, head in ("NOMINAL", "HEAD"), ("NOMINALS", "HEADS"):
    rule(nominal, f"{head} MODIFIERS?", Nominal.described)
    rule(nominal, "ROLE COMPOUND? of NP", with_role)
    rule(nominal, "ROLE MODIFIERS?", Nominal.described, cost=3)

# A noun or a phrase, where only its things matter.
rule("KIND", "COMPOUND", lambda noun: noun.things)
rule("ALL_OF", "NP", lambda np: np.as_list())
rule("LINKED_AS", "ROLE", lambda role: role.things.word)

rule("MODIFIERS", "MODIFIER")
rule("MODIFIERS", "MODIFIER MODIFIERS", and_, cost=1)
rule("MODIFIERS", "MODIFIER CONJUNCTION MODIFIERS", Layout.joined, cost=0.5)
rule("MODIFIER", "_LIGHT? MODIFYING NP", meanings.related)
rule("MODIFIER", "MODIFYING SAME", meanings.sharing)
rule("MODIFIER", "TWO_RELATIONS", cost=1)
rule("TWO_RELATIONS", "either|both? RELATION CONJUNCTION RELATION NP", two_relations)
rule("NOR", "nor", lambda: "or")
rule("TWO_RELATIONS", "neither RELATION NOR RELATION NP", lambda *a: ~two_relations(*a))
rule("MODIFIER", "OF NP", meanings.related, cost=1)
rule("MODIFIER", "WITH POSSESSION", meanings.having)
rule("MODIFIER", "without|lacking POSSESSION", meanings.lacking)
rule("MODIFIER", "not MODIFIER", lambda modifier: ~modifier)
rule("MODIFIER", "neither MODIFIER nor MODIFIER", lambda a, b: ~(a | b))
rule("MODIFIER", "EXCEPTION")
rule("MODIFIER", "OUTSIDE")
rule("OUTSIDE", "outside of? NP", lambda np: ~np.as_object(f"{Vague.INSIDE}outside"), 1)
rule("MODIFIER", "that|which|who VP")
rule("MODIFIER", "that|which|who|whom GAP")
rule("MODIFIER", "GAP", cost=2)
rule("MODIFIER", "RELATION which|whom FRONTED", lambda r, np, no: np.as_gap(r, no))
rule("MODIFIER", "where FRONTED", lambda np, no: np.as_gap(f"{Vague.WHERE}where", no))
rule("MODIFIER", "whose OWNED")
rule("MODIFIER", "called|named NAME")
rule("EXCEPTION", f"{EXCEPT} ALL_OF", lambda things: ~things)
rule("EXCEPTION", "but NP", lambda np: ~np.listed(), cost=1)
rule("SAME", "the same KIND as ALL_OF")
rule("SAME", "a different KIND from|than|to ALL_OF", lambda *parts: (*parts, False))
rule("POSSESSION", "NP")
rule("POSSESSION", "NP RELATION it|them")
rule("POSSESSION", "NP NEARBY")
rule("OWNED", "NOMINAL VP", lambda nominal, vp: owning(nominal, vp, nominal.plural))
rule("OWNED", "NOMINAL _AUXILIARY? all PREDICATES", partial(owning, every=True))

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


def several(whole: NounPhrase) -> Layout:
    """Returns what "one of" or "both" picks from, which a single name cannot be."""
    require(not whole.listed().is_name)
    return whole.listed()


def partitive(determiner: Quantified, whole: NounPhrase) -> Quantified:
    """Reads "one of the towns"."""
    return determiner.of(whole.listed() if determiner == ALL else several(whole))


def bare(nominal: Nominal, plural: bool) -> Quantified:
    require(nominal.plural == plural)
    return Quantified("bare", nominal.things)


def apposed(noun: Nominal, name: Layout, with_of: bool = False) -> Quantified:
    """Reads "the town Tolby", or "the town of Tolby"."""
    require(not noun.plural)
    things = relate(f"{Vague.NAMED}of", noun.things) if with_of else noun.things
    return meanings.ONE.of(things & name)


def those(noun: Nominal | None, description: Layout) -> Quantified:
    return Quantified("the", description & (noun.things if noun else None))


def contrasted(first: NounPhrase, second: NounPhrase) -> Joined:
    """Reads "a lake but no mountain". In "every town but Tolby", it means except."""
    require(getattr(second, "most", None) == 0 or getattr(second, "negated", False))
    return Joined("and", (first, second))


def are_alike(joined: Joined) -> bool:
    """Tells whether all of its parts are names, or none is."""
    parts = (part for part in joined.parts if isinstance(part, Quantified))
    return len({part.things.is_name for part in parts}) < 2


rule("SIMPLE", "the? NAME", meanings.ONE.of)
rule("SIMPLE", "the COMPOUND NAME", apposed)
rule("SIMPLE", "the COMPOUND of NAME", partial(apposed, with_of=True))
rule("SIMPLE", "the? NAME NOUN", lambda name, noun: apposed(noun, name), cost=1.125)
rule("SIMPLE", "DETERMINER NOMINAL", lambda some, noun: some.of(noun.things))
rule("SIMPLE", "no NOMINALS", lambda noun: meanings.NONE.of(noun.things))
rule("SIMPLE", "UNIVERSAL NOMINALS", lambda every, noun: every.of(noun.things))
rule("SIMPLE", "one|either of NP", partial(partitive, meanings.SOME), cost=-0.25)
rule("SIMPLE", "DETERMINER of NP", partitive)
rule("SIMPLE", "UNIVERSAL of NP", partitive)
rule("SIMPLE", "all SIMPLE", partial(partitive, ALL), cost=1)
rule("SIMPLE", "the NOMINALS", Nominal.definite)
# "Is Tolby near the lakes" may mean each of them.
rule("SIMPLE", "the NOMINALS", lambda n: ALL.of(n.things) if n.plural else None, SLIGHT)
rule("SIMPLE", "those HEADS? MODIFIERS", those, cost=1)
rule("SO_MANY", "the|all|all_the NUMBER NOMINALS", lambda n, noun: (noun.things, n))
rule("SO_MANY", "both NOMINAL", lambda noun: (noun.things, 2), cost=0.125)
rule("SO_MANY", "both of? NP", lambda np: (several(np), 2), cost=1)
rule("SIMPLE", "SO_MANY", lambda things, _: ALL.of(things), presumes=Presumption)
rule(
    "SIMPLE",
    "the only NOMINAL",
    lambda n: Quantified("only", n.things),
    presumes=lambda n: None if n.plural else Presumption(n.things, 1),
)
rule("SIMPLE", "OWNER s NOMINALS", lambda owner, n: possessed(owner, n).definite())
rule("THEIR", "OWNER s", meanings.ONE.of)
rule("SIMPLE", "THEIR ROLE COMPOUND?", lambda np, r, n: with_role(r, n, np).definite())
rule("SIMPLE", "NOMINAL", partial(bare, plural=True))
rule("SIMPLE", "NOMINAL", partial(bare, plural=False), cost=1)
rule("SIMPLE", "PRONOUN _OTHER? MODIFIERS?", Quantified.of)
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
rule("OWNER", "the KIND")
rule("OWNER", "NAME s? and|or NAME", lambda first, second: first | second)
rule("OWNER", "NAME s COMPOUND", lambda name, noun: possessed(name, noun).things)
rule("NP", "SIMPLE")
rule("DENIED", "not SIMPLE", lambda np: Joined("or", (np,), negated=True))
rule("NP", "DENIED", cost=1)
rule("NP", "both|either? LIST", cost=0.25)
rule("NP", "neither SIMPLE nor NP", lambda *both: Joined("or", both, negated=True))
rule("JOINED", "SIMPLE and|as_well_as|and_also NP", lambda a, b: Joined("and", (a, b)))
rule("JOINED", "SIMPLE or|and_or|nor NP", lambda a, b: Joined("or", (a, b)))
# Like joins like: "the towns on Brenna and Corsay" does not list Corsay.
rule("LIST", "JOINED", lambda pair: pair if are_alike(pair) else None)
rule("LIST", "JOINED", cost=0.125)
rule("LIST", "SIMPLE but NP", contrasted)
rule("LIST", "SIMPLE _COMMA DENIED", contrasted)
for pattern, cost in ("SIMPLE _COMMA LIST", 0), ("SIMPLE LIST", 4):
    rule("LIST", pattern, lambda np, rest: Joined(rest.word, (np, *rest.parts)), cost)
