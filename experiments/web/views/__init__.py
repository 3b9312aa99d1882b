"""The pages' views."""
