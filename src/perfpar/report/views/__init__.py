"""What each page of the dashboard shows, worked out from the table of measurements."""
