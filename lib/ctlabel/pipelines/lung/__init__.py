"""Right and left lung."""
