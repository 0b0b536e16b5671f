"""Hiding what a detector finds in images and video, or cropping it."""
