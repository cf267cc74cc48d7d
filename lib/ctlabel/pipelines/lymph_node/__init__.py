"""Mediastinal lymph nodes: a search region, Hessian candidates and a three-view network."""
