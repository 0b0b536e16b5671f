"""TEMP-ALIAS stub."""

from facefront.network import guided_search

GuidedState = guided_search.GuidedState  # TEMP-ALIAS
