"""Scores, rules, results, guarantees and saved files: the parts that methods combine."""
