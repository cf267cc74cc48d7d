"""The liver, samples of its parenchyma, and a grade of its function from their texture."""
