"""The verbs, composed of stages. Tasks get paths and return plain data."""
