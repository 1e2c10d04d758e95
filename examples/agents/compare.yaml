# Two agents on the same task. First make the Secrets `anthropic` and `openai`, each with the key `key`.
apiVersion: seatrial.dev/v1alpha1
kind: EvalJob
metadata:
  name: compare-agents
spec:
  tasks:
    - dataset: hello-world
  agents:
    - name: claude-code
      model: anthropic/claude-sonnet-4-6
      apiKey: {secretKeyRef: {name: anthropic, key: key}}
    - name: codex
      model: openai/gpt-6.2-sol
      apiKey: {secretKeyRef: {name: openai, key: key}}
      kwargs: {reasoning_effort: medium}
  attempts: 3
  retry: {maxRetries: 2}
  budget:
    trial: {usd: 1}
    job: {usd: 5}
