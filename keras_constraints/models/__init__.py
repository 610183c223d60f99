"""Holds `ConstrainedModel`, the paper's two phases, pinning, saving and export."""
