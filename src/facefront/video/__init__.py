"""Running a detector over image and video files, for `detect`, `anonymize` and `crop`."""
