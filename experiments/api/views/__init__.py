"""A ViewSet for each resource. A method parses the request, calls a service and responds."""
