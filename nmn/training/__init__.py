"""From questions and worlds to a fitted model and its run folder."""
