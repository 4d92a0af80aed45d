"""Slow-roll models of inflation, ranked on one chain of n_s and r."""
