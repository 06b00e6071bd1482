"""What is where: nodes as columns, the pods on them, and the other watched objects."""
