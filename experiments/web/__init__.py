"""The web pages. A view parses the request, calls what the API calls, and renders the result."""
