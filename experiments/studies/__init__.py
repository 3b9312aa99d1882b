"""Groups of experiments that are submitted, managed, ranked and archived together."""
