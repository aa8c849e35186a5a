"""Sound bounds on the distance from real arithmetic."""
