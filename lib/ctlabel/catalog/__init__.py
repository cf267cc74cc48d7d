"""Structures as data: the built-in ones, and those that a site adds."""
