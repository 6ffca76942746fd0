"""Capacity, quota and reclaim decisions for Kubernetes batch schedulers."""
