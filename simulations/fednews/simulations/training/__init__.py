"""Training a recommender in a simulation: the round loop, and what it gives a method."""
