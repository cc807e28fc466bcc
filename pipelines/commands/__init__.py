"""What each command does. The command line and Python call the same functions."""
