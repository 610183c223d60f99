"""The grammar of English questions about a knowledge base.

`lexicon.py` supplies the symbols NAME, NOUN, NUMBER, COMMA, OTHER, LIGHT ("located"),
HAVE, WITH, OF, and three uses of a relation's word: RELATION before an object,
MODIFYING where it can also follow a noun, and ROLE as a noun ("capital").

A cost of 1 marks the less usual of two readings, such as a phrase that describes
something further back than the nearest noun. Readings of equal cost are ambiguous.
"""

from dataclasses import replace

from nmn.grammar.chart import Grammar
from nmn.grammar.meanings import (
    ALL,
    HAVE,
    INSIDE,
    ONE,
    SOME,
    WHERE,
    Determiner,
    Joined,
    Negated,
    Nominal,
    NounPhrase,
    Quantified,
    as_gap,
    as_list,
    as_object,
    as_predicate,
    as_subject,
    definite,
    is_definite,
    join,
)
from nmn.layouts.layout import (
    EVERYTHING,
    FIND,
    LOOKUP,
    NOT,
    Layout,
    conjoin,
    count,
    disjoin,
    exists,
    for_all,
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


# Small words.

rule("NOT", "not|never")
rule("CONJUNCTION", "and|but|as_well_as|and_also|but_also|yet", lambda: "and")
rule("CONJUNCTION", "or|and_or|or_else", lambda: "or")
rule("AUXILIARY", AUXILIARY)
rule("AUXILIARY", "has|have|had", cost=2)
rule("THERE", "there be|been|exist|exists?")
rule("THERE", "you|i|we|one find|see")
rule("NEGATION", "AUXILIARY? NOT? be|been? LIGHT?", lambda _, no, __: bool(no))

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


def with_role(role: Nominal, owner: NounPhrase) -> Nominal | None:
    things = as_object(role.things.word, owner)
    return replace(role, things=things) if things else None


for nominal, head in ("NOMINAL", "HEAD"), ("NOMINALS", "HEADS"):
    rule(nominal, f"{head} MODIFIERS?", described)
    rule(nominal, "ROLE of NP", with_role)
    rule(nominal, "ROLE MODIFIERS?", described, cost=3)

rule("MODIFIERS", "MODIFIER")
rule("MODIFIERS", "MODIFIER MODIFIERS", both, cost=1)
rule("MODIFIERS", "MODIFIER CONJUNCTION MODIFIERS", connect, cost=0.5)
rule("MODIFIER", "LIGHT? MODIFYING NP", lambda _, word, np: as_object(word, np))
rule("MODIFIER", "MODIFYING SAME", lambda word, same: sharing(word, *same))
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
rule("POSSESSION", "NP", lambda np: (np, None))
rule("POSSESSION", "NP RELATION it|them", lambda np, word: (np, word))
rule("POSSESSION", "NP NEARBY", lambda np, word: (np, word))
rule("OWNED", "NOMINAL VP", lambda nominal, vp: owning(nominal, vp, nominal.plural))
rule("OWNED", "NOMINAL AUXILIARY? all PREDICATES", lambda n, _, p: owning(n, p, True))


def sharing(relation: str, kind: Layout, others: Layout | None) -> Layout | None:
    """What is "on the same island as Tolby" does not include Tolby."""
    if others is None or others.module != LOOKUP:
        return None
    shared = conjoin([kind, relate(invert(relation), others)])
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


def apposed(noun: Nominal, name: Layout) -> Quantified | None:
    return None if noun.plural else Quantified(ONE, conjoin([noun.things, name]))


rule("SIMPLE", "the? NAME", lambda name: Quantified(ONE, name))
rule("SIMPLE", "the COMPOUND of? NAME", apposed)
rule("SIMPLE", "the? NAME NOUN", lambda name, noun: apposed(noun, name), cost=1)
rule("SIMPLE", "DETERMINER NOMINAL", determined)
rule("SIMPLE", "UNIVERSAL NOMINALS", determined)
rule("SIMPLE", "one|either of SIMPLE", lambda np: partitive(SOME, np), cost=-0.25)
rule("SIMPLE", "DETERMINER of NP", partitive)
rule("SIMPLE", "UNIVERSAL of NP", partitive)
rule("SIMPLE", "all|both SIMPLE", lambda np: partitive(ALL, np), cost=1)
rule("SIMPLE", "the|these|those NOMINALS", definite)
rule("SIMPLE", "the|all NUMBER NOMINALS", lambda _, n: determined(ALL, n))
rule("SIMPLE", "the only NOMINAL", lambda n: determined(Determiner("only"), n))
rule("SIMPLE", "OWNER s NOMINALS", lambda owner, n: definite(possessed(owner, n)))
rule(
    "SIMPLE",
    "OWNER s ROLE",
    lambda o, r: definite(replace(r, things=relate(r.things.word, o))),
)
rule("SIMPLE", "NOMINAL", lambda nominal: bare(nominal, True))
rule("SIMPLE", "NOMINAL", lambda nominal: bare(nominal, False), cost=1)
rule("SIMPLE", "PRONOUN OTHER? MODIFIERS?", lambda d, _, m: Quantified(d, optional(m)))
rule("PRONOUN", "something|anything|someone|anyone|somebody|anybody", lambda: SOME)
rule("PRONOUN", "everything|everyone|everybody", lambda: ALL)
rule("PRONOUN", "nothing|nobody|no_one", lambda: NONE)
rule("OWNER", "the? NAME")
rule("OWNER", "the COMPOUND", lambda noun: noun.things)
rule("OWNER", "NAME s? and|or NAME", lambda first, second: disjoin([first, second]))
rule("OWNER", "NAME s COMPOUND", lambda name, noun: possessed(name, noun).things)
rule("NP", "SIMPLE")
rule("NP", "not SIMPLE", Negated, cost=1)
rule("NP", "both|either? LIST", cost=0.25)
rule("NP", "neither SIMPLE nor NP", lambda a, b: Negated(Joined("or", (a, b))))
rule("LIST", "SIMPLE and|as_well_as|and_also NP", lambda a, b: Joined("and", (a, b)))
rule("LIST", "SIMPLE or|and_or|nor NP", lambda a, b: Joined("or", (a, b)))
rule("LIST", "SIMPLE but NP", contrasted)
rule(
    "LIST", "SIMPLE COMMA LIST", lambda a, _, rest: Joined(rest.word, (a, *rest.parts))
)
rule("LIST", "SIMPLE LIST", lambda a, rest: Joined(rest.word, (a, *rest.parts)), cost=4)

# Predicates.


def neither(first: Layout, second: Layout) -> Layout | None:
    """One "not" denies both, as in "not on Brenna or near a lake"."""
    return None if second.module == NOT else negate(disjoin([first, second]))


def has_role(determiner: Determiner | None, role: Nominal) -> Layout | None:
    return as_gap(Quantified(determiner or SOME, EVERYTHING), role.things.word)


rule("PREDICATE", "LIGHT? RELATION NP", lambda _, word, np: as_object(word, np))
rule("PREDICATE", "LIGHT? RELATION SAME", lambda _, word, same: sharing(word, *same))
rule("PREDICATE", "HAVE POSSESSION", lambda word, had: having(word, *had))
rule("PREDICATE", "HAVE DETERMINER? ROLE", lambda _, d, role: has_role(d, role))
rule("PREDICATE", "lack|lacks|without POSSESSION", lambda had: lacking(*had))
rule("PREDICATE", "NP", as_predicate)
rule("PREDICATE", "among NP", as_list)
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


# A clause that lacks its object: "(the island that) Tolby is on".
rule(
    "GAP",
    "AUXILIARY? NOT? THERE? NP NEGATION STRANDED",
    lambda _, no, __, np, later, word: fronted(word, np, bool(no) != later),
)
rule("STRANDED", "the|a|an? RELATION")
rule("STRANDED", "HAVE")
rule("FRONTED", "AUXILIARY? THERE? NP NEGATION", lambda _, __, np, no: (np, no))
rule("FRONTED", f"THERE {BE} NP", lambda _, np: (np, False))
rule("FRONTED", "AUXILIARY? NP CLAUSE", lambda _, *rest: restricted(*rest), cost=3)

# Questions that ask for things, or for their number.


def listed(phrase: NounPhrase) -> Layout | None:
    return as_list(phrase) if is_definite(phrase) else None


def places(subject: NounPhrase, negated: bool) -> Layout | None:
    """Where there are no lakes is a place where there is something else."""
    found = fronted(f"{WHERE}where", subject, negated)
    if found and any(part.module == NOT for part in found.conjuncts):
        return conjoin([relate(invert(f"{WHERE}where"), EVERYTHING), found])
    return found


def chosen(predicate: Layout, _: bool, options: Joined) -> Layout | None:
    return both(listed(options), predicate) if options.word == "or" else None


rule("AMONG", "NOMINALS", lambda nominal: nominal.things)
rule("AMONG", "one|ones? of NP", listed)
rule("AMONG", "of these|those|them", lambda: EVERYTHING)
rule("AMONG", "OTHER?", lambda _: EVERYTHING)
for asked, opener in ("THINGS", "which|what|who|whom"), ("COUNTED", "how_many"):
    rule(asked, f"{opener} AMONG VP", both)
    rule(
        asked, f"{opener} AMONG GAP MODIFIERS?", lambda a, b, c: both(a, b, optional(c))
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
        f"RELATION {opener} AMONG FRONTED",
        lambda word, among, rest: both(among, fronted(word, *rest)),
    )
    rule(
        asked,
        f"NP NEGATION STRANDED {opener} AMONG",
        lambda np, no, word, among: both(among, fronted(word, np, no)),
    )
rule("THINGS", f"which|what|who {BE} NP called|named?", listed)
rule("THINGS", f"what {BE} the name|names of NP", listed)
rule(
    "THINGS",
    "which|what|who AMONG VP COMMA LIST",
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
    lambda n, name: relate(f"{HAVE}whose", conjoin([n.things, name])),
)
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


def together(subjects: NounPhrase, relation: str, kind: Nominal) -> Layout | None:
    things = listed(subjects)
    shared = things and both(kind.things, as_gap(Quantified(ALL, things), relation))
    return shared and exists(shared)


def mutual(first: Layout, second: Layout, relation: str) -> Layout:
    pairs = (first, second), (second, first)
    return conjoin(exists(conjoin([a, relate(relation, b)])) for a, b in pairs)


# "Isn't Tolby a town?" asks the same as "Is Tolby a town?".
rule("OPENER", "AUXILIARY not?")
rule("SUBJECT", "OPENER NP", lambda _, np: np)
rule("SUBJECT", "NP AUXILIARY", cost=3)
rule("SUBJECT", "NAME", lambda name: Quantified(ONE, name), cost=3)
rule("EXISTENTIAL", "OPENER THERE")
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
    "has|have|had not? NP got? POSSESSION",
    lambda np, had: (has := having(f"{HAVE}has", *had)) and as_subject(np, has),
)
rule("CLAIM", "EXISTENTIAL NP", lambda _, np: as_subject(np, EVERYTHING))
rule(
    "CLAIM", "EXISTENTIAL NP MODIFIERS", lambda _, *rest: shared_by_all(*rest), cost=-1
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
# "What is Tolby?" asks for a description, and no entity is one.
rule("BODY", "SET", lambda things: None if things.module == LOOKUP else things)
rule(
    "BODY",
    "FRONT? COUNTED",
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
