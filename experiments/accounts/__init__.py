"""Users, tokens, permissions and the login throttle."""
