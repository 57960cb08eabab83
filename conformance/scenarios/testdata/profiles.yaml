# A second scheduler runs with this file beside the cluster's own, for the scenarios of profiles_test.go.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
profiles:
- schedulerName: packing
  pluginConfig:
  - name: NodeResourcesFit
    args: {scoringStrategy: {type: MostAllocated}}
- schedulerName: half-full
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: RequestedToCapacityRatio
        requestedToCapacityRatio:
          shape: [{utilization: 0, score: 1}, {utilization: 50, score: 10}, {utilization: 100, score: 1}]
- schedulerName: weighted
  plugins:
    score:
      enabled: [{name: NodeResourcesFit, weight: 20}]
- schedulerName: overcommitting
  plugins:
    filter:
      disabled: [{name: NodeResourcesFit}]
- schedulerName: spreading
  pluginConfig:
  - name: PodTopologySpread
    args:
      defaultingType: List
      defaultConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule}]
