"""Forms derived from the spec models."""
