"""Machines: topologies, links, memory and element types."""
