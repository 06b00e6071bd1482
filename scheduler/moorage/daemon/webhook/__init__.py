"""The admission webhook through which other schedulers' bindings pass, and its certificate."""
