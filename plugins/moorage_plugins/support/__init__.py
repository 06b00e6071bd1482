"""Only what several of the built-in plugins share."""
