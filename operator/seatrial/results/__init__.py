"""Figures from trials' results: rows, intervals, comparisons and exports."""
