"""`buddy -p`: one request, for a script. Nothing here ever waits for a person."""
