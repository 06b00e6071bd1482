"""What replicas share: the answers of plugins that have said what those depend on."""
