apiVersion: v2
name: berth
description: Capacity, quota and reclaim decisions for Kubernetes batch schedulers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
