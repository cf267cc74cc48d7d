"""Other tools' models, each run as a program of its own."""
