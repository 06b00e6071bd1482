"""`moorage audit`: what is at risk in a cluster as it runs."""
