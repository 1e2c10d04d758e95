# Tells Kustomize where an EvalJob names ConfigMaps.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - {kind: EvalJob, path: spec/tasks/configMap/name}
      - {kind: EvalJob, path: spec/verifier/overlay/configMap/name}
      - {kind: EvalJob, path: spec/variants/files/configMap/name}
