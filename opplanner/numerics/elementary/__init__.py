"""The elementary functions, defined once for every backend in correctly rounded steps."""
