"""Operators that overlap compute with communication."""
