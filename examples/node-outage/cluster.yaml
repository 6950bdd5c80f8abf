apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
options:
  heartbeatFactor: 1
  nodeLeaseDurationSeconds: 8
  kubeControllerManagerNodeMonitorPeriodMilliseconds: 1000
  kubeControllerManagerNodeMonitorGracePeriodMilliseconds: 20000
