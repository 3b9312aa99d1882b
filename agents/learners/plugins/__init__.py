"""Learners from other packages: discovery, validation and source snapshots."""
