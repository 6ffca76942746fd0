# For kube-scheduler's --config. See docs/schedulers.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
# On a sample of the nodes, a pod might not be offered the one on which its room is held.
percentageOfNodesToScore: 100
extenders:
  # A static pod has no cluster DNS: there, write the Service's address and keep its name in serverName.
  - urlPrefix: https://berth-gateway.berth-system.svc:8080/v1/kube-scheduler
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 20 # a pod's own node outweighs every default score
    nodeCacheCapable: true
    ignorable: true # without this, no pod is scheduled while the gateway is down
    httpTimeout: 2s
    enableHTTPS: true
    tlsConfig:
      serverName: berth-gateway.berth-system.svc
      caFile: /etc/berth/ca.crt
      certFile: /etc/berth/client.crt
      keyFile: /etc/berth/client.key
