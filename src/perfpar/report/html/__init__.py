"""HTML, which the dashboard and the files that open offline both show."""
