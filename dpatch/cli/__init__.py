"""The command line: a thin skin on the pipelines. Heavy modules are imported inside the commands."""
