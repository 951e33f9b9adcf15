"""The tools that run commands and watch over jobs."""
