"""The sharded nearest-neighbour index in a store: its build, its tuning and its search."""
