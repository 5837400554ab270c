"""Vector primitives and the distance scan: arrays in, arrays out."""
