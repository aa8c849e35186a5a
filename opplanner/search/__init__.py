"""Whatever runs plans to learn something about them."""
