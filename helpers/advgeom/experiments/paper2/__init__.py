"""Paper 2, section 6: the data, the classifiers, the recipes, and the published tables."""
