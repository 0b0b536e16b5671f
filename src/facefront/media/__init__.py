"""Reading and writing images and video, and drawing on them."""
