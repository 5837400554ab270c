"""Running tasks in this process or on a Dask cluster. Nothing here knows of images."""
