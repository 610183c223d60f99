"""Tells when a question asks for more than any layout can express."""

import re

from nmn.layouts.candidates import Question
from nmn.layouts.layout import LOOKUP

_SIGNS = {
    "negation": r"\b(not|no|without)\b|n['’]t\b",
    '"or"': r"\bor\b",
    "counting": r"\bhow many\b",
}


def missing_module(text: str, question: Question) -> str | None:
    for part in question.candidates[0].walk():
        if sum(child.module == LOOKUP for child in part.children) > 1:
            return "a list of names"
    return next((k for k, sign in _SIGNS.items() if re.search(sign, text, re.I)), None)
