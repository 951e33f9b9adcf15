"""Text that people write for the model: instructions, skills and commands."""
