namespace: widget-system
resources: [widgets.yaml]
