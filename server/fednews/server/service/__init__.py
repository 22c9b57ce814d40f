"""`fednews serve`: training with SDK devices that come and go."""
