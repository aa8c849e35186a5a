"""What a user asks for, each readable from top to bottom."""
