"""MONAI Label's infer, train and strategy tasks, as adapters to the engine."""
