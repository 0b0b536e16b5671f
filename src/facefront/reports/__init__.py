"""The report.html of a run: one offline page, made from plain values."""
