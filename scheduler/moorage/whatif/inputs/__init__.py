"""Reading files and clusters into manifests."""
