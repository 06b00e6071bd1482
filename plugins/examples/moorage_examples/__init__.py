"""Example plugins for Moorage, written as an outsider would write them."""
