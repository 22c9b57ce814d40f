"""Reading tables as publishers export them: their files, columns, ids, times and labels."""
