class DeploymentError(Exception):
    """An error that the operator must fix. It is printed without a traceback."""
