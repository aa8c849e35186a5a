"""Range analysis: which hazards and requirements cannot occur in the domain."""
