"""Video, sound and pictures: reading, writing and optical flow."""
