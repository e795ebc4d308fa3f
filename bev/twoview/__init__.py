"""What stereo and flow share. Disparity is flow to the left."""
