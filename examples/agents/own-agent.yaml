# An agent from an image of your own. The task container sees that image's /opt/agent, read-only.
apiVersion: seatrial.dev/v1alpha1
kind: EvalJob
metadata:
  name: own-agent
spec:
  tasks:
    - dataset: hello-world
  agents:
    - name: mine
      version: "1.4"
      image: {name: "registry.example.com/team/agent:1.4"}
      command: [/opt/agent/run]
      model: openai/gpt-5-mini
      apiKey: {secretKeyRef: {name: openai, key: key}}
