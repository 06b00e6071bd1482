"""The storage objects, and the state that the volume plugins share."""
