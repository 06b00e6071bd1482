"""Parts of the built-in rules that are shared, or too long to stand in the rule itself."""
