# A driver and two workers: one set.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {namespace: vision, name: preprocess}
spec:
  queue: vision
  tasks:
    - name: driver
      replicas: 1
      template:
        spec:
          containers:
            - name: main
              image: example.com/vision
              resources:
                limits: {cpu: "4", memory: 16Gi}
    - name: worker
      replicas: 2
      template:
        spec:
          containers:
            - name: main
              image: example.com/vision
              resources:
                limits: {cpu: "12", memory: 48Gi}
