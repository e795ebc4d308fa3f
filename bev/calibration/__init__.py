"""Reading calibration files, and checking rigs and cameras."""
