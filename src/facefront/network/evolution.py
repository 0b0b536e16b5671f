"""TEMP-ALIAS stub."""

from facefront.network.paper_search import evolve_paper

evolve = evolve_paper  # TEMP-ALIAS
