"""What the API server and the controllers would do around the scheduler, done on a copy."""
