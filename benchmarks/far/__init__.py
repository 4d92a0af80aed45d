"""Questions that lie past a chain's last rows, with known answers: the studies of extrapolation and of top-ups."""
