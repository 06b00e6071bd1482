"""The synchronous heart: events and the time go in, commands come out."""
