"""The methods of training. Each is one object in one file."""
