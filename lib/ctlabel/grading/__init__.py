"""Training and scoring the liver grade, which is judged on a whole cohort and not scan by scan."""
