"""What passes between the parts: frames, boxes, results and the class table."""
