"""Readers of users' files of texts and images."""
