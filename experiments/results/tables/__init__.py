"""Trials and episodes as pages and exports. Only an export loads PyArrow."""
