"""Parsers for the file formats of tables, arrays and box annotations."""
