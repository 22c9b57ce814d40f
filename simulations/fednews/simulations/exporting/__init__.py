"""`fednews export`: a run's news model and vectors, in forms that need no fednews."""
