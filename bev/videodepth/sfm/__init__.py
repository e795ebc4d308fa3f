"""Structure from motion: tracks, bundle adjustment and the ground."""
