"""What users give: options, arguments, text files and code of their own."""
