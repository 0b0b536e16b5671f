"""Classifiers of tables and images, and the commands that train and apply them."""
