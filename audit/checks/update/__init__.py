"""Updates-Leak (Salem et al. 2020): what the change between two versions shows."""
