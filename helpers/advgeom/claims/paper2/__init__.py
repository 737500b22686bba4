"""The claims of paper 2, one module for each chapter."""
