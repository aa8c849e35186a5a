"""opplanner."""
