"""Turns photographs into grids of features, with a pretrained backbone."""
