"""`explain` and `simulate`: the real engine, run on a copy of a cluster, with nothing written."""
