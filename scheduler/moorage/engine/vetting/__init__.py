"""Sharing nodes with other schedulers: vetting their bindings, and noticing what gets through."""
