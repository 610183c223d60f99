"""The grammar of English questions about a knowledge base.

`lexicon.py` supplies the symbols NAME, NOUN, NUMBER, OTHER, LIGHT ("located"),
HAVE, WITH, OF, and the uses of a relation's word: RELATION before an object,
MODIFYING where it can also follow a noun, PLACING for "in", "on" and "near", NEARBY
without an object, and ROLE as a noun ("capital"). COMMA, and VERB before a word that
can be one, take up no words.

A cost of 1 marks the less usual of two readings, such as a phrase that describes
something further back than the nearest noun. A question whose cheapest readings give
different answers is refused.
"""

# Importing these adds their rules.
from nmn.grammar.rules import nouns, predicates, questions  # noqa: F401
