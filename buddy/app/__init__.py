"""All that front ends share. They give the controller input, and draw what comes back."""
