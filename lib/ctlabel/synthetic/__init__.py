"""Seeded synthetic scans, and disease inserted into real ones."""
