"""The built-in models of an average effect, which are made for little bias."""
