"""Outcomes -> tables and JSON. Standard library only."""
