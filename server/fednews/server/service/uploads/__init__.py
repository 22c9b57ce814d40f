"""The leader of one-shot uploads: offering tasks, storing uploads and summing them."""
