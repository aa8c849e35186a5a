"""Searches for witnesses, for a domain that is proved, and for nodes to keep in f32."""
