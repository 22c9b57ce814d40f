"""From articles' text to what a model reads: encoders, their cache and word vectors."""
