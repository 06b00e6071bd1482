"""What plugins are made of, and how a configuration turns them into profiles."""
