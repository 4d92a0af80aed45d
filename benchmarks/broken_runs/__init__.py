"""Does a broken run ever give a confident wrong number? `python -m benchmarks.broken_runs` breaks runs to see."""
