"""Patient splits, training runs, model versions and the choice of the next study."""
