"""From a result to one HTML file. Exhibits are drawn by their type, never by their check."""
