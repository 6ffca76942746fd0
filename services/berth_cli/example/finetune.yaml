# A launcher and two workers: one set.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {namespace: vision, name: finetune}
spec:
  queue: vision
  tasks:
    - name: launcher
      replicas: 1
      template:
        spec:
          containers:
            - name: main
              image: example.com/vision
              resources:
                limits: {cpu: "2", memory: 4Gi}
    - name: worker
      replicas: 2
      template:
        spec:
          containers:
            - name: main
              image: example.com/vision
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}
