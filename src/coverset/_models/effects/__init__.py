"""Built-in models that are made for the effects of a treatment."""
