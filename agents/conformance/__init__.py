"""Checks that a plug-in learner behaves as the service requires."""
