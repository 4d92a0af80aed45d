"""The hyper-likelihood of a population, from the posterior of each of its events."""
