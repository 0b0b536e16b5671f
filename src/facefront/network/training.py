"""TEMP-ALIAS stub."""

from facefront.network import rprop

RpropSettings = rprop.RpropSettings  # TEMP-ALIAS
