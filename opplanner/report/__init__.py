"""Shows reports, plans and graphs. Whatever came from a user's file stays text in every format."""
