"""Running a detector over files of pictures and video."""
