apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: brakes.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: Brake, listKind: BrakeList, plural: brakes, singular: brake, categories: [berth]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: >-
            While the Brake `pause` exists, berth evicts nobody. While `release` exists, it gates nobody either.
            `berth resume` deletes both.
          type: object
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, enum: [pause, release]}
