"""Helpers that the end-to-end tests share. scripts/lab builds the hosts and networks."""
