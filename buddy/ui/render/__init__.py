"""Drawing with rich, for the prompt and for `-p` alike."""
