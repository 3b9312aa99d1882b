"""What the settings import: the data directory and the servers' URLs."""
