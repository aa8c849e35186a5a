"""Further rows of the table. Each module here has `RULES`, by domain and then by operator."""
