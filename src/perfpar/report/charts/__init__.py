"""Plotly figures, as plain data, which the dashboard and the HTML files both show."""
