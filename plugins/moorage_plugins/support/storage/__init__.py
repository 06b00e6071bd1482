"""The storage objects, as all the volume plugins read them."""
