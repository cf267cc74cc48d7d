"""Scans with their geometry: reading, resampling, measuring and writing."""
