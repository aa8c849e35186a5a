"""How graph files are told apart, without loading their readers."""

GRAPH_SUFFIXES = (".yaml", ".yml", ".json")
PLAN_MAGIC = b"opplanner plan "
