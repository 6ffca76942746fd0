# serving uses only its guarantee, and must not be disturbed.
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: api
  labels: {berth.dev/queue: serving, berth.dev/preemptible: "false"}
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: example.com/serving
      resources:
        limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
---
# speech runs a gang on the eight GPUs that it deserves, and three sweeps on borrowed ones.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {namespace: speech, name: asr}
spec: {queue: speech, minMember: 2}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: speech
  name: asr-0
  annotations: {scheduling.k8s.io/group-name: asr}
spec:
  nodeName: gpu-2
  containers:
    - name: main
      image: example.com/speech
      resources:
        limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: speech
  name: asr-1
  annotations: {scheduling.k8s.io/group-name: asr}
spec:
  nodeName: gpu-2
  containers:
    - name: main
      image: example.com/speech
      resources:
        limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: speech
  name: sweep-1
  labels: {berth.dev/queue: speech}
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: example.com/speech
      resources:
        limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: speech
  name: sweep-2
  labels: {berth.dev/queue: speech}
spec:
  nodeName: gpu-3
  containers:
    - name: main
      image: example.com/speech
      resources:
        limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: speech
  name: sweep-3
  labels: {berth.dev/queue: speech}
spec:
  nodeName: gpu-3
  containers:
    - name: main
      image: example.com/speech
      resources:
        limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
---
# vision wants its eight GPUs back. Four are free, but no node has four together.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {namespace: vision, name: train}
spec: {queue: vision, minMember: 2}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: vision
  name: train-0
  annotations: {scheduling.k8s.io/group-name: train}
spec:
  containers:
    - name: main
      image: example.com/vision
      resources:
        limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: vision
  name: train-1
  annotations: {scheduling.k8s.io/group-name: train}
spec:
  containers:
    - name: main
      image: example.com/vision
      resources:
        limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
