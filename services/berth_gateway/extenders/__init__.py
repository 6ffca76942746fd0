"""The HTTP extenders of kube-scheduler and Volcano."""
