"""`ConstrainedModel`, the model that runs its phase 2, and their parts."""
