"""TEMP-ALIAS stub."""

from facefront.network import genome

int8_bytes = genome.int8_bytes  # TEMP-ALIAS
