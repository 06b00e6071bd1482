"""What `simulate` can do to a world, and how it reads the result."""
