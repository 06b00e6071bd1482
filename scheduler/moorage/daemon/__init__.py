"""The shell that runs the engine against a real cluster."""
