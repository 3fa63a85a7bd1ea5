"""Turns the operators of a graph into checked nodes, or says why it cannot."""
