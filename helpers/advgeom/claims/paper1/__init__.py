"""The claims of paper 1, one module for each chapter."""
