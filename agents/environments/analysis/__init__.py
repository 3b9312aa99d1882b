"""What is computed from an environment's model: objective, baselines and bounds."""
