"""What runs on a reader's device."""
