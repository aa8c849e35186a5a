"""The shipped contracts, one YAML file for each family of operators."""
