"""The soak: does the daemon stay correct, and the same size, while everything around it is replaced?"""
