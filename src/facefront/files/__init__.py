"""Reading data, and reading and writing what facefront stores."""
