"""TEMP-ALIAS stub."""

from facefront.network.paper_search import PaperProblem, PaperSettings

EvolutionProblem = PaperProblem  # TEMP-ALIAS
EvolutionSettings = PaperSettings  # TEMP-ALIAS
