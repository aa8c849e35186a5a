"""Order, fusion groups, guards and buffers."""
