"""The data sets: their files, and how each is trained on and scored."""
