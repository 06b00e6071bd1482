"""Pods that ask for a rule in the wrong spelling or place. They get the rule or wait, and never go without it."""
