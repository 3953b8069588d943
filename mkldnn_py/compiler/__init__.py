"""From a graph to a program of the engine: passes, narrowing and lowering."""
