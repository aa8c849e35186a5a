"""Linear relations between values, for what intervals leave open. See docs/relations.md."""
