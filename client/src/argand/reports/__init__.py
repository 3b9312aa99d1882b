"""Text and HTML reports of API responses."""
