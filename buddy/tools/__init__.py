"""What a tool is, and how tools are described and run."""
