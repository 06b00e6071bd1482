"""One attempt. `schedule_one` tells it from top to bottom."""
