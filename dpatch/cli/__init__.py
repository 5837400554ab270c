"""The command line: a thin skin on the verbs. Heavy modules are imported inside the commands."""
