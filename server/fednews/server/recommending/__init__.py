"""A recommender and its parts: the news model, the table of article vectors, and their export."""
