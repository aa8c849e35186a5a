"""Facts about values, and which conditions they prove. Runs no plan."""
