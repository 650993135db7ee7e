"""Terminal summaries, result files, plots and HTML reports."""
