"""Recipes that write records, the published numbers, and the scorecard."""
