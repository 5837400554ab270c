"""Members, generations, calibration and the preset `auto`."""
