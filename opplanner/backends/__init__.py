"""What runs a program. Every backend gives the same bits."""
