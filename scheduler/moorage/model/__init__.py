"""Typed API objects, holding only the fields that scheduling reads."""
