"""Lung nodules: found in a whole scan, or outlined from clicks."""
