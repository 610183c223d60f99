"""Visual question answering on GQA, with constraints on the question's embedding.

The interface is the command, `python -m gqa`. The modules are internal, except for
`gqa.api`, which has `Answerer` and what the project's other applications use.
"""
