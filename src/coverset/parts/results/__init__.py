"""What a prediction returns."""
