apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  parent: research
  tree: gpu
  guarantee: {cpu: 1}
  deserved: {cpu: 2500m}
  max: {cpu: "4", memory: 1Gi}
  weight: 2
  weights: {cpu: 3}
  open: false
  reclaimable: false
  minRuntime: 10m
  maxWait: 1h30m
  mode: enforce
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: research}
spec: {}
---
apiVersion: berth.dev/v1alpha1
kind: QueueTree
metadata: {name: gpu}
spec:
  nodeSelector:
    matchLabels: {pool: gpu}
    matchExpressions: [{key: zone, operator: NotIn, values: [c]}]
  fairness: false
  rules:
    - {queue: vision, named: cv, namespaces: [lab], selector: {matchLabels: {team: cv}}}
  autoscaling: {max: {cpu: 64}}
---
apiVersion: berth.dev/v1alpha1
kind: Brake
metadata: {name: pause}
