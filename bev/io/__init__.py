"""Files: output folders, documents, images, video and weights."""
