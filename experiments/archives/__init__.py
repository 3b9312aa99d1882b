"""A study or an experiment as one file that another lab can import."""
