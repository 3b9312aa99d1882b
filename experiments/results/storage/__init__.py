"""Encodes, writes and reads trials."""
