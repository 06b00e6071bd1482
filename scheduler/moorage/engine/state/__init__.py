"""What outlives an attempt: pending pods, assumed pods, holds and evictions."""
