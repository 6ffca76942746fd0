"""A drop-in for karmada-scheduler-estimator."""
