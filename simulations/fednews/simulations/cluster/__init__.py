"""Starting a SuperLink and SuperNodes on real machines."""
