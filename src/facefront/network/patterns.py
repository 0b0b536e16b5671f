"""TEMP-ALIAS stub."""

from facefront.network.passes import SampleBlocks

Patterns = SampleBlocks  # TEMP-ALIAS
