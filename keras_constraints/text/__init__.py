"""Only a module path that stored estimators' pickles name."""
