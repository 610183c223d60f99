"""Visual question answering on GQA, with constraints on the question's embedding.

The interface is the command, `python -m gqa`. The modules are internal, except
for the readers in `gqa.formats` and `gqa.features`, which other applications of
this project may use.
"""
