"""Metrics, statistics, MLflow, tables and plots."""
