"""The second worked example: evolving dark energy against a cosmological constant."""
