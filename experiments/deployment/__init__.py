"""Running a lab: its processes, their supervision, and backups."""
