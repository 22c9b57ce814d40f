"""`fednews helper`: the second aggregator, which another organisation runs. See docs/helper.md."""
