apiVersion: seatrial.dev/v1alpha1
kind: EvalJob
metadata:
  name: dbt
spec:
  tasks:
    - configMap: {name: dbt-revenue}
  agents:
    - name: claude-code
      model: anthropic/claude-sonnet-4-6
      apiKey: {secretKeyRef: {name: anthropic, key: key}}
  attempts: 3
  artifacts: [/app]
  verifier:
    judge:
      model: anthropic/claude-sonnet-4-6
      apiKey: {secretKeyRef: {name: anthropic, key: key}}
  budget:
    trial: {usd: 5}
