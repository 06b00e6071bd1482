"""The built-in rules. Each is written against the public API alone, and found through an entry point."""
