"""Reads what earlier releases stored, so that the rest knows only today's formats."""
