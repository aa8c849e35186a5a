"""Matrix products, and the convolutions and attention that are made of them."""
