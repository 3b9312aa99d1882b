"""The lab's health and status."""
