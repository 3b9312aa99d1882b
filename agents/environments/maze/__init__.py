"""Grid mazes: layouts, sensors and the generator."""
