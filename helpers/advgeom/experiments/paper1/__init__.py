"""Paper 1, section 8: the sentences, the recipes, and what is computed from their records."""
