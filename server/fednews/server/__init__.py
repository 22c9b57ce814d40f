"""The news and user models, and the round loop that trains them."""
