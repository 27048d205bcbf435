"""The conformal methods, on arrays. Each combines scores and rules in its own way."""
