# Three teams that each deserve one machine's GPUs. Two of them share a parent.
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  deserved: {nvidia.com/gpu: "16"}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  parent: research
  deserved: {nvidia.com/gpu: "8"}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  parent: research
  deserved: {nvidia.com/gpu: "8"}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: serving}
spec:
  guarantee: {nvidia.com/gpu: "4"}
  deserved: {nvidia.com/gpu: "8"}
